// What the Python side of steps and the memory split needs from a TorchWatch. _native.pyi describes each.
#include "python/torch_watch.h"

namespace proflens {
namespace {

using Number = long long;

// As in module_calls.cpp, the functions keep their identity and code, and get another C entry point.
// They stay hooked, since another thread may be inside one; without a watch they only pass the call on.
vectorcallfunc plain_entry = nullptr;

template <typename... Arguments>
void tell_all(const char* method, const char* format, Arguments... arguments) {
  for (size_t position = 0; position < module_watches().size(); ++position) {
    std::shared_ptr<TorchWatch> watch = module_watches()[position];
    if (watch->attentive()) watch->ask(*watch->lane(), 0, method, format, arguments...);
  }
}

template <bool kGivesBatch>
PyObject* on_input(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  tell_all("input_begins", nullptr);
  PyObject* result = plain_entry(function, arguments, flags, keywords);
  tell_all("input_ends", "i", int(kGivesBatch && result));
  return result;
}

}  // namespace

PyObject* follow_input(TorchWatch&, PyObject* arguments) {
  PyFunctionObject *start, *next;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyFunction_Type, &start, &PyFunction_Type, &next)) return nullptr;
  if (!plain_entry) plain_entry = next->vectorcall;
  if (start->vectorcall == plain_entry) set_entry(start, on_input<false>);
  if (next->vectorcall == plain_entry) set_entry(next, on_input<true>);
  Py_RETURN_NONE;
}

PyObject* step_clocks(TorchWatch& watch, PyObject*) {
  uint64_t operations = watch.tree.count_operations ? watch.tree.count_operations() : 0;
  return Py_BuildValue("LLL", Number(now()), Number(locals.waited), Number(operations));
}

PyObject* turn_stage(TorchWatch& watch, PyObject* stage) {
  long number = PyLong_AsLong(stage);
  if (PyErr_Occurred()) return nullptr;
  if (watch.active() && watch.recording().ledger) watch.recording().ledger->turn_stage(Stage(number));
  Py_RETURN_NONE;
}

PyObject* label_blocks(TorchWatch& watch, PyObject* arguments) {
  PyObject* addresses;
  int use;
  if (!PyArg_ParseTuple(arguments, "O!i", &PyList_Type, &addresses, &use)) return nullptr;
  Ledger* ledger = watch.recording().ledger;
  Ref unlisted(PyList_New(0));
  Py_ssize_t fresh = 0;
  for (Py_ssize_t i = 0; ledger && unlisted && i < PyList_GET_SIZE(addresses); ++i) {
    PyObject* address = PyList_GET_ITEM(addresses, i);
    auto outcome = ledger->label(PyLong_AsUnsignedLongLongMask(address), Use(use));
    fresh += outcome == Ledger::Labelled::kNow;
    if (outcome == Ledger::Labelled::kUnlisted && PyList_Append(unlisted, address) != 0) return nullptr;
  }
  return PyErr_Occurred() ? nullptr : Py_BuildValue("nO", fresh, unlisted.get());
}

PyObject* memory_splits(TorchWatch& watch, PyObject*) {
  Ledger* ledger = watch.recording().ledger;
  Ref rows(PyList_New(0));
  for (int device = 0; ledger && rows && device < ledger->devices(); ++device) {
    if (device == kCpu && !ledger->options().cpu) continue;
    auto [bytes, most_released] = ledger->split(device);
    Gauge& gauge = ledger->gauge(device);
    Ref row(Py_BuildValue("iL(LLLLL)L", gauge.gpu.get(), Number(gauge.peak), Number(bytes[0]),
                          Number(bytes[1]), Number(bytes[2]), Number(bytes[3]), Number(bytes[4]),
                          Number(most_released)));
    if (!row || PyList_Append(rows, row) != 0) return nullptr;
  }
  return rows.release();
}

}  // namespace proflens

// TorchWatch, as Python sees it. src/proflens/recorder/_native.pyi describes each method.
#include "bindings/types.h"
#include "hooks/torch_operators.h"
#include "platform/patcher.h"
#include "steps/training_loops.h"
#include "torch/step_events.h"
#include "torch/torch_watch.h"

namespace proflens {
namespace {

struct WatchObject {
  PyObject base;
  std::shared_ptr<TorchWatch> watch;
};

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject*) {
  PyObject *session_object, *listener, *set_eval_frame;
  if (!PyArg_ParseTuple(arguments, "OOO", &session_object, &listener, &set_eval_frame)) return nullptr;
  Session* session = session_of(session_object);
  auto* self = reinterpret_cast<WatchObject*>(session ? type->tp_alloc(type, 0) : nullptr);
  if (!self) return nullptr;
  if (set_eval_frame != Py_None) Py_XSETREF(TorchWatch::set_eval_frame, Py_NewRef(set_eval_frame));
  new (&self->watch) std::shared_ptr<TorchWatch>(new TorchWatch(session_object, *session, listener));
  return &self->base;
}

void destroy(WatchObject* self) {
  self->watch->stop();
  self->watch.~shared_ptr();
  Py_TYPE(&self->base)->tp_free(self);
}

PyObject* follow_modules(TorchWatch& watch, PyObject* arguments) {
  PyObject *outer, *inner, *engine;
  int is_paced;
  if (!PyArg_ParseTuple(arguments, "O!O!Op", &PyFunction_Type, &outer, &PyFunction_Type, &inner, &engine,
                        &is_paced)) {
    return nullptr;
  }
  void* peek = find_definition("_ZN2at15sequence_number4peekEv");
  watch.recording().count_operations = reinterpret_cast<uint64_t (*)()>(peek);
  watch.engine = Ref::borrow(engine);
  watch.tree.is_paced = is_paced;
  if (watch.active()) watch.thread_state();
  module_watches().push_back(watch.shared_from_this());
  hook_module_calls(outer, inner);
  return PyBool_FromLong(peek != nullptr);
}

PyObject* try_operators(PyObject*, PyObject* arguments) {
  PyObject* copy;
  unsigned long long target, source, keys, python_key;
  if (!PyArg_ParseTuple(arguments, "OKKKK", &copy, &target, &source, &keys, &python_key)) return nullptr;
  OperatorTrial trial({target, source, keys, python_key});
  return Ref(PyObject_CallNoArgs(copy)) ? Py_BuildValue("z", trial.finish()) : nullptr;
}

PyObject* follow_operators(TorchWatch& watch, PyObject* timing) {
  long number = PyLong_AsLong(timing);
  if (PyErr_Occurred()) return nullptr;
  if (watch.active() && !watch.operators) {
    watch.operators = OperatorProfile::start(watch.recording(), OperatorProfile::Timing(number));
    watch.tree.follow_operators(watch.operators);
  }
  Py_RETURN_NONE;
}

PyObject* time_gpu(TorchWatch& watch, PyObject*) { return watch.times_gpu = true, Py_NewRef(Py_None); }
PyObject* announce_next_fetch(TorchWatch& watch, PyObject*) {
  return watch.announces_next_fetch = true, Py_NewRef(Py_None);
}
PyObject* stop(TorchWatch& watch, PyObject*) { return watch.stop(), Py_NewRef(Py_None); }

PyObject* keep_line_spans(TorchWatch& watch, PyObject* arguments) {
  Py_ssize_t limit, shortest_ns;
  if (!PyArg_ParseTuple(arguments, "nn", &limit, &shortest_ns)) return nullptr;
  watch.tree.spans_left = limit;
  watch.tree.shortest_span = shortest_ns / nanoseconds_per_tick();
  for (auto& [serial, thread_state] : watch.tree.thread_states) thread_state->line_since = now();
  if (watch.operators) watch.operators->spans_left = limit;
  Py_RETURN_NONE;
}

// Appends the item, which it takes. The list is dropped when that fails.
void append(Ref& list, PyObject* item) {
  if (!item || !list || PyList_Append(list, item) != 0) list = Ref();
  Py_XDECREF(item);
}

using Number = long long;

PyObject* take_line_spans(TorchWatch& watch, PyObject*) {
  Ref threads(PyList_New(0));
  for (auto& [serial, thread_state] : watch.tree.thread_states) {
    std::vector<LineSpan> spans = std::exchange(thread_state->spans, {});
    if (spans.empty()) continue;
    append(threads, Py_BuildValue("LLy#", Number(thread_state->system_id), Number(thread_state->posix_id),
                                  spans.data(), Py_ssize_t(spans.size() * sizeof(LineSpan))));
  }
  bool full = std::exchange(watch.tree.spans_left, 0) == 0;
  return threads ? Py_BuildValue("ON", threads.get(), PyBool_FromLong(full)) : nullptr;
}

PyObject* take_operator_spans(TorchWatch& watch, PyObject*) {
  Ref threads(PyList_New(0));
  if (!watch.operators) return Py_BuildValue("NO", threads.release(), Py_False);
  bool full = std::exchange(watch.operators->spans_left, 0) <= 0;
  for (size_t index = 0; index < watch.operators->threads.size(); ++index) {
    const ThreadOperators& own = *watch.operators->threads[index];
    Text packed;
    own.spans.each_run(0, own.spans.size(), [&](const OperatorSpan* spans, size_t count) {
      packed.append(reinterpret_cast<const char*>(spans), count * sizeof *spans);
    });
    Ref paths(PyList_New(0));
    own.paths.each(0, own.paths.size(), [&](const OperatorPath& path) {
      append(paths, Py_BuildValue("Is", path.caller, path.name->c_str()));
    });
    append(threads, paths ? Py_BuildValue("LLy#O", Number(own.system_id), Number(own.posix_id), packed.data(),
                                          Py_ssize_t(packed.size()), paths.get())
                          : nullptr);
  }
  return threads ? Py_BuildValue("ON", threads.get(), PyBool_FromLong(full)) : nullptr;
}

PyObject* products(TorchWatch& watch, PyObject*) {
  Ref nodes(PyList_New(0));
  for (size_t id = 0; id < watch.tree.nodes.size(); ++id) {
    const ModuleNode& node = watch.tree.nodes[id];
    append(nodes, node.uncounted_products ? Py_NewRef(Py_None) : PyLong_FromLongLong(node.flops));
  }
  bool elsewhere = watch.operators && watch.operators->multiplied_elsewhere;
  return nodes ? Py_BuildValue("ON", nodes.get(), PyBool_FromLong(elsewhere)) : nullptr;
}

PyObject* parents(TorchWatch& watch, PyObject*) {
  Ref found(PyList_New(0));
  for (size_t id = 0; id < watch.tree.nodes.size(); ++id)
    append(found, PyLong_FromLong(watch.tree.nodes[id].parent));
  return found.release();
}

PyObject* troubles(TorchWatch& watch, PyObject*) {
  return Py_BuildValue("OL", watch.failure ? watch.failure.get() : Py_None,
                       Number(watch.forgotten_operations));
}

PyObject* thread_number(TorchWatch& watch, PyObject*) {
  return PyLong_FromUnsignedLongLong(watch.active() ? watch.thread_state()->serial : 0);
}

PyObject* running_line(TorchWatch& watch, PyObject*) {
  return PyLong_FromLong(watch.active() ? watch.recording().operation_line() : 0);
}

PyObject* row_of(TorchWatch& watch, PyObject* node) {
  size_t id = PyLong_AsSize_t(node);
  if (id >= watch.tree.nodes.size()) return PyErr_Format(PyExc_IndexError, "no node %R", node);
  return PyLong_FromLong(watch.tree.nodes[id].row);
}

PyObject* run_untracked(TorchWatch& watch, PyObject* arguments) {
  PyObject *function, *argument = nullptr;
  if (!PyArg_ParseTuple(arguments, "O|O", &function, &argument)) return nullptr;
  auto run = [&] { return Ref(PyObject_CallFunctionObjArgs(function, argument, nullptr)); };
  if (watch.active()) watch.run_untracked(*watch.thread_state(), 0, run);
  Py_RETURN_NONE;
}

PyObject* follow_steps(TorchWatch& watch, PyObject* arguments) {
  PyFunctionObject* next;
  PyObject *starts, *pairs;
  if (!PyArg_ParseTuple(arguments, "O!O!O!", &PyTuple_Type, &starts, &PyFunction_Type, &next, &PyTuple_Type,
                        &pairs)) {
    return nullptr;
  }
  std::vector<TrainingLoops::Saver> savers;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pairs); ++i) {
    const char *file, *name;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(pairs, i), "ss", &file, &name)) return nullptr;
    savers.emplace_back(file, name);
  }
  if (!watch.active() || watch.recording().training) Py_RETURN_NONE;
  watch.recording().training = new TrainingLoops(watch.recording(), std::move(savers));
  watch.follows_steps = true;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(starts); ++i) {
    PyObject* start = PyTuple_GET_ITEM(starts, i);
    if (PyFunction_Check(start)) hook_loader_start(reinterpret_cast<PyFunctionObject*>(start));
  }
  hook_fetch(next);
  Py_RETURN_NONE;
}

PyObject* ignore_steps(TorchWatch& watch, PyObject*) {
  return watch.follows_steps = false, Py_NewRef(Py_None);
}
PyObject* await_loop(TorchWatch& watch, PyObject*) { return watch.awaits_loop = true, Py_NewRef(Py_None); }

PyObject* go_on_from(TorchWatch& watch, PyObject* arguments) {
  long long number;
  int sign;
  unsigned long long optimizer;
  if (!PyArg_ParseTuple(arguments, "LiK", &number, &sign, &optimizer)) return nullptr;
  if (!watch.active() || !watch.follows_steps) Py_RETURN_NONE;
  watch.recording().training->with_own_clock(
      [&](StepClock& clock, const Reading&) { clock.go_on_from(number, StepSign(sign), optimizer); });
  Py_RETURN_NONE;
}

PyObject* follow_compiler(TorchWatch&, PyObject* arguments) {
  PyFunctionObject* compile;
  if (!PyArg_ParseTuple(arguments, "O!", &PyFunction_Type, &compile)) return nullptr;
  hook_compiler(compile);
  Py_RETURN_NONE;
}

PyObject* set_compiling(TorchWatch& watch, PyObject* compiling) {
  if (watch.active() && watch.follows_steps) proflens::set_compiling(watch, compiling == Py_True);
  Py_RETURN_NONE;
}

PyObject* elapsed_ns(TorchWatch& watch, PyObject*) {
  return PyLong_FromDouble(watch.active() ? (now() - watch.recording().started_at) * nanoseconds_per_tick()
                                          : 0);
}

PyObject* begin_optimizer(PyObject*, PyObject*) { return optimizer_begins(), Py_NewRef(Py_None); }
PyObject* end_optimizer(PyObject*, PyObject* optimizer) {
  return optimizer_ends(optimizer), Py_NewRef(Py_None);
}

PyObject* label_blocks(TorchWatch& watch, PyObject* arguments) {
  PyObject* addresses;
  int use;
  if (!PyArg_ParseTuple(arguments, "O!i", &PyList_Type, &addresses, &use)) return nullptr;
  AllocationTracker* tracker = watch.recording().tracker;
  Ref unlisted(PyList_New(0));
  Py_ssize_t fresh = 0;
  for (Py_ssize_t i = 0; tracker && unlisted && i < PyList_GET_SIZE(addresses); ++i) {
    PyObject* address = PyList_GET_ITEM(addresses, i);
    auto outcome = tracker->label(PyLong_AsUnsignedLongLongMask(address), Use(use));
    fresh += outcome == AllocationTracker::Labelled::kNow;
    if (outcome == AllocationTracker::Labelled::kUnlisted && PyList_Append(unlisted, address) != 0)
      return nullptr;
  }
  return PyErr_Occurred() ? nullptr : Py_BuildValue("nO", fresh, unlisted.get());
}

PyObject* memory_splits(TorchWatch& watch, PyObject*) {
  AllocationTracker* tracker = watch.recording().tracker;
  Ref rows(PyList_New(0));
  for (int device = 0; tracker && rows && device < tracker->devices(); ++device) {
    if (device == kCpu && !tracker->options().cpu) continue;
    auto [bytes, most_released] = tracker->split(device);
    DeviceCounters& counters = tracker->counters(device);
    append(rows, Py_BuildValue("iL(LLLLL)L", counters.gpu.get(), Number(counters.peak), Number(bytes[0]),
                               Number(bytes[1]), Number(bytes[2]), Number(bytes[3]), Number(bytes[4]),
                               Number(most_released)));
  }
  return rows.release();
}

PyObject* wrap(PyObject*, PyObject* function) { return wrap_backward(function); }

template <PyObject* (*kMethod)(TorchWatch&, PyObject*)>
PyObject* method(PyObject* self, PyObject* arguments) {
  return kMethod(*reinterpret_cast<WatchObject*>(self)->watch, arguments);
}

PyMethodDef methods[] = {
    {"follow_modules", method<follow_modules>, METH_VARARGS},
    {"follow_operators", method<follow_operators>, METH_O},
    {"take_operator_spans", method<take_operator_spans>, METH_NOARGS},
    {"products", method<products>, METH_NOARGS},
    {"announce_next_fetch", method<announce_next_fetch>, METH_NOARGS},
    {"time_gpu", method<time_gpu>, METH_NOARGS},
    {"keep_line_spans", method<keep_line_spans>, METH_VARARGS},
    {"take_line_spans", method<take_line_spans>, METH_NOARGS},
    {"parents", method<parents>, METH_NOARGS},
    {"troubles", method<troubles>, METH_NOARGS},
    {"thread_number", method<thread_number>, METH_NOARGS},
    {"running_line", method<running_line>, METH_NOARGS},
    {"row_of", method<row_of>, METH_O},
    {"run_untracked", method<run_untracked>, METH_VARARGS},
    {"follow_steps", method<follow_steps>, METH_VARARGS},
    {"ignore_steps", method<ignore_steps>, METH_NOARGS},
    {"await_loop", method<await_loop>, METH_NOARGS},
    {"go_on_from", method<go_on_from>, METH_VARARGS},
    {"follow_compiler", method<follow_compiler>, METH_VARARGS},
    {"set_compiling", method<set_compiling>, METH_O},
    {"elapsed_ns", method<elapsed_ns>, METH_NOARGS},
    {"optimizer_begins", begin_optimizer, METH_NOARGS | METH_STATIC},
    {"optimizer_ends", end_optimizer, METH_O | METH_STATIC},
    {"label_blocks", method<label_blocks>, METH_VARARGS},
    {"memory_splits", method<memory_splits>, METH_NOARGS},
    {"stop", method<stop>, METH_NOARGS},
    {"try_operators", try_operators, METH_VARARGS | METH_STATIC},
    {"wrap_backward", wrap, METH_O | METH_STATIC},
    {},
};

}  // namespace

PyObject* make_torch_watch_type() {
  static PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.TorchWatch", sizeof(WatchObject)};
  type.tp_flags = Py_TPFLAGS_DEFAULT;
  type.tp_new = create;
  type.tp_dealloc = reinterpret_cast<destructor>(destroy);
  type.tp_methods = methods;
  return PyType_Ready(&type) == 0 ? Py_NewRef(&type) : nullptr;
}

}  // namespace proflens

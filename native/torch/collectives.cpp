#include "torch/collectives.h"

#include <map>

#include "cpython/session.h"
#include "hooks/mpi_library.h"
#include "hooks/wrappers.h"

namespace proflens {
namespace {

const NativeFunction& collective_named(PyObject* name) {
  static auto& known = *new std::map<Text, NativeFunction>;
  Text text = text_of(name);
  return known.try_emplace(text, Family::kTorchCollective, text).first->second;
}

NativeCall count_collective(PyObject* describe, PyObject* const* arguments, Py_ssize_t count) {
  Ticks start = now();
  CallingOut calling_out;
  Ref description(PyObject_Vectorcall(describe, arguments, count, nullptr));
  PyObject* name;
  long long bytes;
  if (!description || description == Py_None || !PyArg_ParseTuple(description, "UL", &name, &bytes))
    return {};
  // A thread of autograd's that has no Python of its own gets no tracer: the call belongs to `backward()`.
  if (host.runs_python()) {
    Session::each([&](Session& session) { session.recording->tracer().add_overhead(now() - start); });
  }
  NativeCall call(collective_named(name));
  call.add(Quantity::kBytes, bytes);
  return call;
}

}  // namespace

PyObject* hook_wrappers(PyObject*, PyObject* family) {
  RecorderLock lock;
  long number = PyLong_AsLong(family);
  if (number < 0 || number >= kFamilies) return PyErr_Format(PyExc_ValueError, "no such family: %R", family);
  RecursionGuard recursion_guard;
  return PyLong_FromSize_t(hook_family(Family(number)));
}

PyObject* mpi_is_unknown(PyObject*, PyObject*) {
  return PyBool_FromLong(find_definition("MPI_Init") && !MpiLibrary::loaded());
}

// Native, so that the program's stack gains no frame for the recorder or torch.compile to follow.
PyObject* run_collective(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 4) return PyErr_Format(PyExc_TypeError, "needs two functions and two sets of keys");
  Ref keys(PyNumber_And(arguments[2], arguments[3]));
  if (!keys) return nullptr;
  std::vector<PyObject*> passed(arguments + 3, arguments + count);
  passed[0] = keys;
  auto forward = [&] { return PyObject_Vectorcall(arguments[1], passed.data(), passed.size(), nullptr); };
  if (!is_wanted(Family::kTorchCollective)) return forward();
  Launch launch(count_collective(arguments[0], passed.data(), passed.size()));
  return forward();
}

}  // namespace proflens

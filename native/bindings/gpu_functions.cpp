#include "bindings/gpu_functions.h"

#include "hooks/gpu_runtime.h"

namespace proflens {
namespace {

PyObject* is_capturing(PyObject*, PyObject*) {
  hook_gpu_runtime();
  return PyBool_FromLong(gpu_is_capturing());
}

PyObject* own_buffers(PyObject*, PyObject* on) {
  hook_gpu_runtime();
  return own_cupti_buffers(on == Py_True), Py_NewRef(Py_None);
}

PyObject* wait(PyObject*, PyObject* arguments) {
  PyObject* list;
  double seconds;
  if (!PyArg_ParseTuple(arguments, "O!d", &PyList_Type, &list, &seconds)) return nullptr;
  std::vector<int> devices;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i)
    devices.push_back(PyLong_AsLong(PyList_GET_ITEM(list, i)));
  if (PyErr_Occurred()) return nullptr;
  PyThreadState* thread = PyEval_SaveThread();
  bool in_time = wait_for_gpus(std::move(devices), seconds);
  PyEval_RestoreThread(thread);
  return PyBool_FromLong(in_time);
}

PyObject* spare_forks(PyObject*, PyObject*) { return let_forks_exit(), Py_NewRef(Py_None); }
PyObject* keep_for_ever(PyObject*, PyObject* object) { return Py_INCREF(object), Py_NewRef(Py_None); }

PyMethodDef functions[] = {
    {"gpu_is_capturing", is_capturing, METH_NOARGS}, {"own_cupti_buffers", own_buffers, METH_O},
    {"wait_for_gpus", wait, METH_VARARGS},           {"let_forks_exit", spare_forks, METH_NOARGS},
    {"keep_for_ever", keep_for_ever, METH_O},        {},
};

}  // namespace

bool add_gpu_functions(PyObject* module) { return PyModule_AddFunctions(module, functions) == 0; }

}  // namespace proflens

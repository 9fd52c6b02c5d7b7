#include "cpython/interpreter.h"

#define Py_BUILD_CORE
#include <internal/pycore_context.h>
#undef Py_BUILD_CORE

namespace proflens {
namespace {

Text encoded(PyObject* bytes) {
  Ref owned(bytes);
  if (bytes) return Text(PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
  PyErr_Clear();
  return {};
}

}  // namespace

const void* running_task(const PyThreadState* thread) {
  auto* context = reinterpret_cast<const PyContext*>(thread->context);
  return context && context->ctx_entered ? context : nullptr;
}

bool task_is_running(const void* task) {
  auto* context = reinterpret_cast<const PyContext*>(PyThreadState_Get()->context);
  while (context && context != task) context = context->ctx_prev;
  return context;
}

const void* task_around(const void* task) {
  return task ? static_cast<const PyContext*>(task)->ctx_prev : running_task(PyThreadState_Get());
}

bool thread_runs_python() {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  return thread && running_frame(thread);
}

Text text_of(PyObject* string) {
  if (!string || !PyUnicode_Check(string)) return {};
  return encoded(PyUnicode_AsEncodedString(string, "utf-8", "surrogatepass"));
}

Text file_system_text_of(PyObject* string) {
  return string && PyUnicode_Check(string) ? encoded(PyUnicode_EncodeFSDefault(string)) : Text();
}

PyObject* loaded_attribute(const char* module, const char* name) {
  PyObject* loaded = PyDict_GetItemString(PyImport_GetModuleDict(), module);
  return loaded && PyModule_Check(loaded) ? PyDict_GetItemString(PyModule_GetDict(loaded), name) : nullptr;
}

}  // namespace proflens

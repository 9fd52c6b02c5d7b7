#include "cpython/interruptions.h"

#include <sys/syscall.h>
#include <unistd.h>

namespace proflens {
namespace {

bool is_interruption(PyObject* error) {
  if (!PyErr_GivenExceptionMatches(error, PyExc_Exception)) return true;
  PyObject* test = loaded_attribute("proflens.recorder.interruptions", "is_interruption");
  Ref answer(test ? PyObject_CallOneArg(test, error) : nullptr);
  PyErr_Clear();
  return answer == Py_True;
}

void raise_later(Ref error) {
  if (syscall(SYS_gettid) != getpid()) {
    // Only the main thread runs pending calls, or signal handlers. This came as a class, and goes as one.
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), PyExceptionInstance_Class(error.get()));
    return;
  }
  auto raise = [](void* pending) {
    Ref exception(static_cast<PyObject*>(pending));
    PyErr_SetObject(PyExceptionInstance_Class(exception.get()), exception);
    return -1;
  };
  Py_AddPendingCall(raise, error.release());
}

}  // namespace

Ref take_own_exception() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Ref kind(type), error(value), frames(traceback);
  if (error && frames) PyException_SetTraceback(error, frames);
  if (!error || !is_interruption(error)) return error;
  raise_later(std::move(error));
  return Ref();
}

}  // namespace proflens

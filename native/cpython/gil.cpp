#include "cpython/gil.h"

#include <unistd.h>

#include "cpython/internals.h"
#include "platform/process_memory.h"

namespace proflens {
namespace {

_gil_runtime_state& gil_of(const PyInterpreterState& interpreter) {
#if PY_MINOR_VERSION >= 12
  return *interpreter.ceval.gil;
#else
  return interpreter.runtime->ceval.gil;
#endif
}

}  // namespace

PythonPause::PythonPause(const PyThreadState* thread) : has_gil_(thread && thread == this_python_thread()) {
  if (has_gil_) return;
  PyInterpreterState* interpreter = thread ? thread->interp : PyInterpreterState_Main();
  if (!interpreter) return;
  _gil_runtime_state& gil = gil_of(*interpreter);
  // Taking the GIL means setting `locked` under this mutex.
  if (pthread_mutex_trylock(&gil.mutex) != 0) return;
  if (*reinterpret_cast<const int*>(&gil.locked)) {
    pthread_mutex_unlock(&gil.mutex);
  } else {
    mutex_ = &gil.mutex;
  }
}

PythonPause::~PythonPause() {
  if (mutex_) pthread_mutex_unlock(mutex_);
}

void interrupt_main_thread() {
#if PY_MINOR_VERSION < 13
  PyInterpreterState& interpreter = *PyInterpreterState_Main();
  _gil_runtime_state& gil = gil_of(interpreter);
  pthread_mutex_lock(&gil.mutex);  // whoever takes the GIL afterwards works it out anew
  uintptr_t holder = *reinterpret_cast<const uintptr_t*>(&gil.last_holder);
  if (*reinterpret_cast<const int*>(&gil.locked) &&
      ProcessMemory(getpid()).word(PROFLENS_FIELD(holder, PyThreadState, thread_id)) ==
          interpreter.runtime->main_thread)
    __atomic_store_n(reinterpret_cast<int*>(&interpreter.ceval.eval_breaker), 1, __ATOMIC_RELAXED);
  pthread_mutex_unlock(&gil.mutex);
#endif
}

// A thread asks for the GIL once it has waited for the switch interval, so the interval is made long.
GilKeeper::GilKeeper() {
  _gil_runtime_state& gil = gil_of(*this_python_thread()->interp);
  pthread_mutex_lock(&gil.mutex);
  interval_ = std::exchange(gil.interval, kLongInterval);
  pthread_mutex_unlock(&gil.mutex);
}

GilKeeper::~GilKeeper() {
  _gil_runtime_state& gil = gil_of(*this_python_thread()->interp);
  pthread_mutex_lock(&gil.mutex);
  if (gil.interval == kLongInterval) gil.interval = interval_;
  pthread_cond_broadcast(&gil.cond);  // those that wait take up the usual interval again
  pthread_mutex_unlock(&gil.mutex);
}

void call_on_main_thread(int (*function)(void*), void* argument) {
  if (Py_AddPendingCall(function, argument) != 0) return;
#if PY_MINOR_VERSION == 11
  // It has just asked whether this thread could run the call, and so left the main thread undisturbed.
  if (PyInterpreterState* main = PyInterpreterState_Main())
    __atomic_store_n(reinterpret_cast<int*>(&main->ceval.eval_breaker), 1, __ATOMIC_RELAXED);
#endif
}

}  // namespace proflens

#include "cpython/gil.h"

#include "cpython/internals.h"

namespace proflens {

PythonPause::PythonPause(const PyThreadState* thread) : has_gil_(thread == this_python_thread()) {
  if (has_gil_) return;
#if PY_MINOR_VERSION >= 12
  _gil_runtime_state& gil = *thread->interp->ceval.gil;
#else
  _gil_runtime_state& gil = thread->interp->runtime->ceval.gil;
#endif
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

}  // namespace proflens

#include "cpython/library_loads.h"

#include <dlfcn.h>

#include "cpython/free_threading.h"
#include "cpython/safe_point.h"
#include "platform/patcher.h"

namespace proflens {
namespace {

PyMemAllocatorEx real;
bool armed = false;  // under the GIL
std::atomic<bool> call_is_pending{false};

// Stands in for the allocator of objects until the next one is made.
void* on_next_object(void* context, size_t size) {
  PyMemAllocatorEx current;
  PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &current);
  if (current.malloc == on_next_object) PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &real), armed = false;
  if (locals.loaded_a_library) patch_new_libraries();
  return real.malloc(context, size);
}

int patch_at_safe_point(void*) {
  call_is_pending = false;
  RecorderLock lock;
  patch_new_libraries();
  return 0;
}

// Without a GIL, this may run on another thread before the load has ended. dladdr waits for that.
void patch_after_load() {
  if (!locals.loaded_a_library) {
    Dl_info ignored;
    PyThreadState* thread = PyEval_SaveThread();
    dladdr(&real, &ignored);
    PyEval_RestoreThread(thread);
  }
  RecorderLock lock;
  patch_new_libraries();
}

void before_load() {
  if (!Py_IsInitialized()) return;
  if (PyThreadState* thread = kFreeThreaded ? this_python_thread() : nullptr;
      thread && thread->interp == PyInterpreterState_Main())
    return request_safe_point(patch_after_load);
  bool is_alone = !kFreeThreaded && !PyInterpreterState_Next(PyInterpreterState_Head());
  if (is_alone && PyGILState_GetThisThreadState() && PyGILState_Check()) {
    if (std::exchange(armed, true)) return;
    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &real);
    PyMemAllocatorEx once{real.ctx, on_next_object, real.calloc, real.realloc, real.free};
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &once);
  } else if (!call_is_pending.exchange(true) && Py_AddPendingCall(patch_at_safe_point, nullptr) != 0) {
    call_is_pending = false;
  }
}

}  // namespace

void watch_library_loads() { before_library_load = before_load; }

}  // namespace proflens

#include "cpython/library_loads.h"

#include "cpython/interpreter.h"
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
  patch_new_libraries();
  return 0;
}

void before_load() {
  if (!Py_IsInitialized()) return;
  bool is_alone = !PyInterpreterState_Next(PyInterpreterState_Head());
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

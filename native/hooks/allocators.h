// Wrappers that tell the trackers about the C heap, anonymous mappings and torch's allocators.
#pragma once

#include <cstddef>

#include "memory/allocation_tracker.h"
#include "profile/native_calls.h"

namespace proflens {

void hook_heap();
void hook_torch();
void hook_tensor_shapes();

size_t hooked_malloc_slots();
size_t hooked_cpu_tensor_slots();
size_t hooked_tensor_shape_slots();
size_t hooked_cuda_allocator_slots();
size_t cuda_allocator_events();

PROFLENS_INLINE bool counting_allocations() {
  return AllocationTracker::counting_cpu.load(std::memory_order_relaxed) && !locals.untracked;
}

void count_allocator_call(const NativeFunction& function, int64_t bytes);

// For `wrap="malloc"`. Returns whether any recording wanted the call.
PROFLENS_INLINE bool wrapped(const NativeFunction& function, int64_t bytes) {
  if (PROFLENS_LIKELY(!is_wanted(Family::kMalloc))) return false;
  return count_allocator_call(function, bytes), true;
}

extern const NativeFunction free_function;

template <typename Visit>
PROFLENS_INLINE void each_cpu_tracker(Visit visit) {
  AllocationTracker::each(AllocationTracker::counting_cpu, visit);
}

}  // namespace proflens

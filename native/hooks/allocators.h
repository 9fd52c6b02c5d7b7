// Wrappers that tell the trackers about the C heap, anonymous mappings and torch's allocators.
#pragma once

#include <cstddef>

#include "profile/collector.h"

namespace proflens {

// A large block that is resized within one such step, and stays in place, is no event: `text += line` does
// that millions of times.
constexpr int kResizeStepBits = 15;

void hook_heap();
void update_heap_hooks();  // after the recordings, or what they wrap, have changed
void hook_torch();
void hook_tensor_shapes();
bool hook_arrow();  // once libarrow is loaded; false if its pools are not as expected
const char* dtype_name(size_t scalar_type);  // null for one that is unknown

size_t hooked_malloc_slots();
size_t hooked_cpu_tensor_slots();
size_t hooked_tensor_shape_slots();
size_t hooked_cuda_allocator_slots();
size_t cuda_allocator_events();

PROFLENS_INLINE bool counting_allocations() { return collector.counts_cpu && !locals.untracked; }

void count_allocator_call(const NativeFunction& function, int64_t bytes);

// For `wrap="malloc"`. Returns whether any recording wanted the call.
PROFLENS_INLINE bool wrapped(const NativeFunction& function, int64_t bytes) {
  if (PROFLENS_LIKELY(!is_wanted(Family::kMalloc))) return false;
  return count_allocator_call(function, bytes), true;
}

extern const NativeFunction free_function;

PROFLENS_INLINE void announce_on_cpu(int64_t change) {
  if (PROFLENS_LIKELY(change < kLargeSize && change > -kLargeSize)) return;
  each_accountant(collector.counts_cpu, [&](Accountant& accountant) { accountant.announce(-1, change); });
}

}  // namespace proflens

// Wrappers that tell the ledgers about the C heap, anonymous mappings and torch's allocators.
#pragma once

#include <cstddef>

#include "core/ledger.h"

namespace proflens {

void hook_heap();
void hook_torch();

size_t hooked_malloc_slots();
size_t hooked_cpu_tensor_slots();
size_t hooked_cuda_allocator_slots();

PROFLENS_INLINE bool counting_allocations() {
  return Ledger::counting_cpu.load(std::memory_order_relaxed) && !locals.unseen;
}

template <typename Visit>
PROFLENS_INLINE void each_cpu_ledger(Visit visit) {
  Ledger::each(Ledger::counting_cpu, visit);
}

}  // namespace proflens

#include "hooks/wrappers.h"

#include "hooks/allocators.h"

namespace proflens {

size_t PatchSet::apply() {
  std::exchange(applied_, true) ? patch_new_libraries() : add_patches(patches.data(), patches.size());
  size_t slots = 0;
  for (const Patch& patch : patches) slots += patch.slots;
  return slots;
}

size_t hook_family(Family family) {
  switch (family) {
    case Family::kMpi: return hook_mpi();
    case Family::kOpenMp: return hook_openmp();
    case Family::kMalloc: return hook_heap(), hook_torch(), hooked_malloc_slots();
    case Family::kNccl: return hook_nccl();
    case Family::kTorchCollective: return hook_gloo();
    case Family::kTorchWait: return hook_torch_waits();
  }
  return 0;
}

}  // namespace proflens

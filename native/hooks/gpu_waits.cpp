// Marks a thread while it waits for a GPU. The runtimes spin, so the kernel would call that running.
#include <iterator>

#include "hooks/wrappers.h"

namespace proflens {
namespace {

// Each takes at most four arguments, all in registers. A plain copy waits for the work before it.
constexpr const char* kWaits[] = {
    "cudaDeviceSynchronize",
    "cudaStreamSynchronize",
    "cudaStreamSynchronize_ptsz",
    "cudaEventSynchronize",
    "cudaMemcpy",
    "cuCtxSynchronize",
    "cuStreamSynchronize",
    "cuEventSynchronize",
    "hipDeviceSynchronize",
    "hipStreamSynchronize",
    "hipEventSynchronize",
    "hipMemcpy",
};

int (*real[std::size(kWaits)])(uintptr_t, uintptr_t, uintptr_t, uintptr_t);

template <size_t kIndex>
int on_wait(uintptr_t first, uintptr_t second, uintptr_t third, uintptr_t fourth) {
  Thread& thread = this_thread();
  bool before = std::exchange(thread.waits_for_gpu, true);
  int status = real[kIndex](first, second, third, fourth);
  thread.waits_for_gpu = before;
  return status;
}

template <size_t... kIndices>
void hook(std::index_sequence<kIndices...>) {
  static Patch patches[] = {make_patch(kWaits[kIndices], on_wait<kIndices>, real[kIndices], true)...};
  // Two versions of a runtime can be loaded at once, and a slot that is not yet bound could mean either.
  for (Patch& patch : patches) patch.rival = 0;
  add_patches(patches, std::size(patches));
}

}  // namespace

void hook_gpu_waits() {
  static bool hooked = (hook(std::make_index_sequence<std::size(kWaits)>()), true);
  (void)hooked;
}

}  // namespace proflens

#include "hooks/torch_dispatcher.h"

#include <atomic>

#include "platform/patcher.h"
#include "profile/threads.h"

namespace proflens {
namespace {

PROFLENS_THREAD_LOCAL std::vector<KernelSwitch>* collected;

void (*real_set_fallthrough)(void*, uint16_t, bool);

void on_set_fallthrough(void* mask, uint16_t key, bool falls_through) {
  if (collected && !falls_through) return collected->push_back({mask, key});
  real_set_fallthrough(mask, key, falls_through);
}

Patch patch = make_patch("_ZN3c1020DispatchKeyExtractor31setOperatorHasFallthroughForKeyENS_11DispatchKeyEb",
                         on_set_fallthrough, real_set_fallthrough, true);

}  // namespace

void KernelSwitch::turn(bool on) const {
  std::atomic_thread_fence(std::memory_order_release);  // the kernel first
  real_set_fallthrough(mask, key, !on);
}

bool hook_kernel_switches() {
  [[maybe_unused]] static bool added = (add_patches(&patch, 1), true);
  patch_new_libraries();
  return patch.slots > 0;
}

void collect_kernel_switches(std::vector<KernelSwitch>* switches) { collected = switches; }

}  // namespace proflens

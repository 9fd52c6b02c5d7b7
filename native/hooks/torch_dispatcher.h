// Switches kernels in torch's dispatcher on and off while other threads compute.
//
// An operator chooses its kernels by a mask as it begins, and reads their table later, without a lock. So
// removing a kernel fails the calls that are under way. Changing only the mask is safe at any time.
// Everything here needs the GIL.
#pragma once

#include <cstdint>
#include <vector>

namespace proflens {

struct KernelSwitch {
  void* mask;  // c10::DispatchKeyExtractor, which lives as long as its operator
  uint16_t key;

  void turn(bool on) const;
};

// False if this torch sets its masks in an unknown way.
bool hook_kernel_switches();

// While this is set, the kernels that this thread registers stay off, and their switches are added to it.
void collect_kernel_switches(std::vector<KernelSwitch>* switches);

}  // namespace proflens

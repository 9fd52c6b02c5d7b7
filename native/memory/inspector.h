// What a recording tells whoever looks at the program's variables.
//
// Every call comes from inside an allocator, on the thread that allocates, with or without the GIL. The
// collector's lock is held, so calls never overlap and the recording cannot stop meanwhile.
#pragma once

#include <cstdint>
#include <vector>

namespace proflens {

class ThreadStack;

// Bytes that the kernel says are resident.
struct ResidentParts {
  int64_t all = 0;
  int64_t hidden = 0;  // in allocators that no hook sees into, and in shared memory
};

class Inspector {
 public:
  // `gpu` is a card's index, or -1 for the CPU. The tracker has not heard of the block yet. On the CPU these
  // two come before the allocator runs, so that no variable points to a block that has moved.
  virtual void before_large_allocation(int gpu, int64_t size) = 0;
  virtual void before_large_release(int gpu, int64_t size) = 0;
  // Under sampling, before the tracker hears of any growth: a large block, a tensor, an arena, or 64 KiB of
  // small blocks. Variables may be inconsistent here; only the thread's frames can be read.
  virtual void before_growth(const ThreadStack& stack) = 0;
  // This alone comes from the sampler's thread. `threads` are in the user's code, by their system ids.
  virtual void after_tick(const ResidentParts& resident, const std::vector<int>& threads) = 0;

 protected:
  ~Inspector() = default;
};

}  // namespace proflens

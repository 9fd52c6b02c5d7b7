// The tracker's part in splitting memory by use.
#include "memory/allocation_tracker.h"

namespace proflens {

void AllocationTracker::turn_stage(Stage stage) {
  std::lock_guard guard(lock_);
  if (!open_) return;
  bool was_in_backward = books_->uses.in_backward();
  books_->uses.turn(stage, serial_);
  if (was_in_backward == books_->uses.in_backward()) return;
  for (int device = 0; device < devices(); ++device) {
    DeviceBook& book = books_->devices[device];
    book.most_released = std::max(book.most_released, std::exchange(book.released, 0));
  }
}

// Torch's tensors on the CPU and on GPUs share one address space.
AllocationTracker::Labelled AllocationTracker::label(uintptr_t address, Use use) {
  std::lock_guard guard(lock_);
  for (int device = 0; open_ && device < devices(); ++device) {
    if (Block* block = books_->devices[device].live.find(address)) {
      // An optimizer may keep a gradient or a parameter in its state.
      if (block->use != Use::kOther && block->use <= use) return Labelled::kAlready;
      block->use = use;
      return Labelled::kNow;
    }
  }
  return Labelled::kUnlisted;
}

Split AllocationTracker::split(int device) {
  std::lock_guard guard(lock_);
  Split split;
  if (!books_) return split;
  DeviceBook& book = books_->devices[device];
  const DeviceCounters& counters = counters_[device];
  split.most_released = std::max(book.most_released, book.released);
  if (book.peak_count == counters.peak_count) {
    for (const Block& block : book.freed_since_peak) split.at_peak[int(block.use)] += block.size;
  }
  book.live.each([&](uint64_t, const Block& block) {
    Use use = books_->uses.so_far(block.use, block.serial);
    if (block.serial <= counters.peak_serial) split.at_peak[int(use)] += block.size;
  });
  return split;
}

}  // namespace proflens

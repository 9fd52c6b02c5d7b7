// Under sampling, each thread adds up its small blocks and reports them in batches, to the line that is
// running when the sum has moved by kLargeSize. So the live total is right to that much for each thread,
// memory that stays is charged where it grows, and blocks that come and go cost almost nothing.
#pragma once

#include "memory/allocation_info.h"

namespace proflens {

class SmallBatch {
 public:
  PROFLENS_INLINE void add(int64_t change, int64_t allocated) {
    change_ += change;
    allocated_ += allocated;
    if (PROFLENS_UNLIKELY(is_full() | (allocated_ >= kMostAllocated))) report();
  }

  PROFLENS_INLINE void remove(int64_t size) {
    change_ -= size;
    if (PROFLENS_UNLIKELY(is_full())) report();
  }

  int64_t unreported() const { return change_; }
  void report();  // without the collector's lock

 private:
  static constexpr int64_t kMostAllocated = 16 << 20;

  PROFLENS_INLINE bool is_full() const { return uint64_t(change_ + limit_) >= uint64_t(2 * limit_); }
  static void hand_over(void* batch);

  int64_t change_;
  int64_t limit_;  // 0 at first, so that the thread's first block arranges for its end
  // Beside `change_`, both would be read by one wide load, which stalls after the narrow store of a free.
  int64_t allocated_;
  bool thread_has_ended_;
};

extern PROFLENS_THREAD_LOCAL SmallBatch small_batch;

}  // namespace proflens

// The memory figures of lines, functions and calls where no event says when they begin and end.
//
// A run of a line is an unbroken stretch of allocations and samples on it. Each frame of the thread's last
// stack has open sums, which go to the totals, and to the frame above, when a later stack has left it.
#pragma once

#include "profile/stack_table.h"
#include "support/small_vector.h"
#include "tracer/open_memory.h"

namespace proflens {

// One thread's. It needs the collector's lock.
class StackMemory {
 public:
  void move(Recording& recording, const StackTable& stacks, uint32_t stack);
  // Comes after the tracker has heard of it.
  void charge(Recording& recording, int device, int64_t change, int64_t allocated);
  // The same free also comes off the net of a call that has just returned, as its variables die.
  void charge_release(Recording& recording, const StackEntry& returned, int device, int64_t change) const;
  uint32_t run() const { return open_.empty() ? 0 : open_.back().run; }  // of the innermost user line

  void close(Recording& recording);
  void report_open(std::vector<OpenMemory>& rows) const;

 private:
  struct Sums {
    int64_t allocated, net, net_high, high, reserved_high;
  };
  using ByDevice = SmallVector<Sums>;

  struct OpenEntry {
    const StackEntry* entry;
    uint32_t run;
    bool is_outermost_line, is_outermost_function;  // recursion counts once
    ByDevice line, call;                            // the latter without the running line
  };

  static void append(ByDevice& earlier, ByDevice& later);
  void begin_line(Recording& recording, const StackEntry& entry);
  template <typename Take>
  void end_line(Take take);
  template <typename Take>
  void end_call(Take take);

  std::vector<OpenEntry> open_;  // the entry of depth 1 first
  std::vector<const StackEntry*> entering_;
  uint32_t runs_ = 0;
};

}  // namespace proflens

// The steps of one loop, in bounded memory however many there are.
//
// Warm-up is the first step, a new optimizer's first two, and a second or third that computes three times as
// long as the next.
#pragma once

#include <vector>

#include "steps/loop_tally.h"

namespace proflens {

// One step, or several in a row.
struct StepSpan {
  int64_t first = 0, count = 1;
  Ticks start = 0, end = 0;
  LoopTally spent;
  uint32_t other_stack = 0;  // of a single step: where most of its `other` went
};

class StepSeries {
 public:
  struct Bin {
    int64_t count = 0;
    Ticks time = 0;
  };

  static constexpr size_t kMostBuckets = 128, kMostSlowest = 10;

  // Without `sets_aside`, no step is taken for warm-up.
  StepSeries(Ticks narrowest_bucket, bool sets_aside)
      : narrowest_(narrowest_bucket), is_settled_(!sets_aside) {}

  void add(const StepSpan& step, const StackTimes& other);
  // Decides which of the early steps were warm-up. Until then, the figures lack them.
  void settle();

  int64_t warm_up = 0;
  LoopTally most;                 // in any one step
  std::map<int, Bin> histogram;   // of the steps' times; a bin is under 1.6% wide
  std::vector<StepSpan> buckets;  // over time; old ones merge first
  std::vector<StepSpan> slowest;  // the longest first
  StackTimes other_stacks;

 private:
  void keep(const StepSpan& step, const StackTimes& other);
  void merge_two_buckets();

  Ticks narrowest_;
  bool is_settled_;
  std::vector<std::pair<StepSpan, StackTimes>> early_;
};

}  // namespace proflens

// Whether memory grows from one pass of a loop to the next, judged from a bounded number of samples.
#pragma once

#include "memory/allocation_tracker.h"

namespace proflens {

enum class Signal {
  kBlocks,   // a line has ever more live blocks
  kResized,  // a line has the same number, ever larger
  kSmall,    // Python objects and other unlisted blocks
  kHidden,   // resident memory that no hook has seen
};

struct Rise {
  Signal signal;
  int device;
  uint32_t line;  // that allocates; 0 for the last two
  double bytes_per_pass;
};

class LoopSamples {
 public:
  int64_t next_pass() const { return samples_.empty() ? 0 : samples_.back().pass + stride_; }
  // Takes a sample and judges again. The verdict is that of the last sample, so warm-up is withdrawn.
  void sample(AllocationTracker& tracker, Census census, int64_t hidden, int64_t pass);
  const std::vector<Rise>& rises() const { return rises_; }
  bool empty() const { return samples_.empty(); }
  int64_t last_pass() const { return samples_.back().pass; }
  double passes_per_second() const;
  // The blocks with higher serials were born in the part that was judged.
  uint64_t first_serial() const { return edge(0).census.serial; }

 private:
  struct Sample {
    int64_t pass, time_ns, hidden;
    Census census;
  };

  // The later half of the samples is cut in three; these are the four edges.
  size_t edge_index(int number) const;
  const Sample& edge(int number) const { return samples_[edge_index(number)]; }
  template <typename Read>
  bool keeps_rising(Read read) const;
  template <typename Read>
  double per_pass(Read read) const;
  double small_per_pass() const;
  bool survive(AllocationTracker& tracker, const Census::Entry& entry) const;
  void judge_line(AllocationTracker& tracker, const Census::Entry& entry);

  std::vector<Sample> samples_;
  int64_t stride_ = 1;
  std::vector<Rise> rises_;
};

}  // namespace proflens

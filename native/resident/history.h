// Resident memory over time, in a bounded number of buckets that double in width as the run outgrows them.
// Each keeps its extremes and who held its highest level, so every hump of the curve has its explanation.
#pragma once

#include "platform/clock.h"
#include "resident/holders.h"

namespace proflens {

struct Moment {
  Ticks time = 0;
  uint32_t running = 0;          // the stack that was charged for the last growth
  int64_t level = -1, idle = 0;  // the latter is freed memory, and what is older than the recording
  std::vector<Holder> holders;

  // A level that is hardly higher, but mostly idle, explains less.
  bool gives_way_to(int64_t other_level, int64_t other_idle) const;
};

class ResidentHistory {
 public:
  struct Bucket {
    int64_t index;
    int64_t low, high, last;
    int64_t shared, mapped;  // these four at `high`
    int64_t inherited, own_shared;
    Moment moment;
  };

  static constexpr int64_t kMostBuckets = 256;

  ResidentHistory(Ticks start, Ticks narrowest) : start_(start), width_(narrowest) {}

  // Returns the moment of the bucket that `time` falls in, for the caller to renew.
  Moment& add(Ticks time, const ResidentSize& size, const Sharing& sharing);
  // What was read only now held for the buckets since the last such reading too.
  void revise_sharing(Ticks since, double shared_share);

  Ticks width() const { return width_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }  // those in which the size changed

 private:
  static void extend(Bucket& bucket, Bucket&& later);
  void halve();

  Ticks start_, width_;
  std::vector<Bucket> buckets_;
};

}  // namespace proflens

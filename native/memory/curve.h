#pragma once

#include <algorithm>
#include <vector>

#include "platform/clock.h"

namespace proflens {

// A level over time in a fixed number of buckets, which double in width when the run outgrows them.
// Each keeps its extremes, so no peak is lost however long the run.
class Curve {
 public:
  struct Bucket {
    int64_t low = INT64_MAX, high = INT64_MIN, last = 0, reserved = 0;
    bool empty() const { return low > high; }
    void extend(const Bucket& later) {
      if (later.empty()) return;
      *this = {std::min(low, later.low), std::max(high, later.high), later.last,
               std::max(reserved, later.reserved)};
    }
  };

  void add(Ticks elapsed, int64_t level, int64_t reserved) {
    at(elapsed).extend({level, level, level, reserved});
  }

  // A level that was reached at some moment in the bucket, not necessarily its last.
  void touch(Ticks elapsed, int64_t level) {
    Bucket& bucket = at(elapsed);
    bucket.extend({level, level, bucket.empty() ? level : bucket.last, 0});
  }

  Ticks width() const { return Ticks{1} << width_bits_; }
  const std::vector<Bucket>& buckets() const { return buckets_; }

 private:
  static constexpr size_t kBuckets = 2048;

  Bucket& at(Ticks elapsed) {
    if (buckets_.empty()) buckets_.resize(kBuckets);
    elapsed = std::max<Ticks>(elapsed, 0);
    while (size_t(elapsed >> width_bits_) >= kBuckets) halve();
    return buckets_[elapsed >> width_bits_];
  }

  void halve() {
    for (size_t i = 0; i < kBuckets / 2; ++i) {
      Bucket pair = buckets_[2 * i];
      pair.extend(buckets_[2 * i + 1]);
      buckets_[i] = pair;
    }
    std::fill(buckets_.begin() + kBuckets / 2, buckets_.end(), Bucket());
    ++width_bits_;
  }

  std::vector<Bucket> buckets_;
  int width_bits_ = 10;
};

}  // namespace proflens

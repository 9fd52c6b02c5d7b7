#pragma once

#include "platform/clock.h"

namespace proflens {

// A first allowance of time, and then a share of the run.
class Budget {
 public:
  Budget(int64_t allowance_ns, double share) : left_(allowance_ns), share_(share) {}
  bool has_time() const {
    if (left_ > 0 || clock_source == ClockSource::kManual) return true;  // under which nothing takes time
    return left_ + share_ * (nanoseconds(CLOCK_MONOTONIC_COARSE) - start_) > 0;
  }
  void spend(int64_t ns) { left_ -= ns; }
  int64_t left() const { return left_; }

 private:
  int64_t left_, start_ = nanoseconds(CLOCK_MONOTONIC_COARSE);
  double share_;
};

}  // namespace proflens

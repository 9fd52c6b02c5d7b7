// Holds the cost of optional measuring under a share of the time that passes.
#pragma once

#include <algorithm>

#include "platform/clock.h"

namespace proflens {

// Each event is paid for by a stretch of time. Prices are fixed, not measured, so that a thread that loses
// its core in the middle of one does not run up a debt. Threads may race here, and then lose a charge.
class Pacer {
 public:
  explicit Pacer(double share)
      : ticks_per_cost_(1 / share / nanoseconds_per_tick()), paid_until_(now() - ticks_for(kMostCredit)) {}

  // Costs are in nanoseconds.
  void charge(Ticks time, int64_t cost) {
    paid_until_ = std::max<Ticks>(paid_until_, time - ticks_for(kMostCredit)) + ticks_for(cost);
  }
  int64_t credit(Ticks time) const { return (time - paid_until_) / ticks_per_cost_; }
  // Measuring goes on a little past its credit, so that it comes in bursts, and mostly finds its code cached.
  bool allows(Ticks time, bool is_measuring) const { return credit(time) >= (is_measuring ? -kBurst : 0); }

 private:
  static constexpr int64_t kMostCredit = 8'000'000, kBurst = 300'000;

  Ticks ticks_for(int64_t cost) const { return cost * ticks_per_cost_; }

  const double ticks_per_cost_;
  Shared<Ticks> paid_until_;
};

}  // namespace proflens

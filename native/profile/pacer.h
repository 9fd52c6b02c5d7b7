// Holds the cost of optional measuring under a share of the time that passes.
#pragma once

#include "platform/clock.h"

namespace proflens {

// Each event is paid for by a stretch of time. Prices are fixed, not measured, so that a thread that loses
// its core in the middle of one does not run up a debt. Threads may race here, and then lose a charge.
class Pacer {
 public:
  explicit Pacer(double share);

  // Costs and credit are in nanoseconds on a core.
  void charge(Ticks time, int64_t cost);
  int64_t credit(Ticks time) const {
    double left = (time - paid_until_) / ticks_per_cost_;
    return left < 0 ? left / slowdown_ : left;
  }
  // Measuring goes on a little past its credit, so that it comes in bursts, and mostly finds its code cached.
  bool allows(Ticks time, bool is_measuring) const { return credit(time) >= (is_measuring ? -kBurst : 0); }

 private:
  static constexpr int64_t kBurst = 300'000;

  const double ticks_per_cost_;
  const Ticks review_interval_;
  Shared<Ticks> paid_until_, next_review_;
  Shared<double> slowdown_{1};  // a debt takes longer to pay where threads wait for cores
};

}  // namespace proflens

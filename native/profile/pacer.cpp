#include "profile/pacer.h"

#include <algorithm>
#include <utility>

#include "platform/thread_status.h"
#include "profile/threads.h"

namespace proflens {
namespace {

constexpr int64_t kMostCredit = 8'000'000, kReviewInterval = 200'000'000;  // nanoseconds
constexpr double kMostSlowdown = 32;

// The time that this thread has wanted a core, over the time that it had one, since it last asked.
double own_slowdown() {
  static PROFLENS_THREAD_LOCAL int64_t ran_before, waited_before;
  std::optional<int64_t> delay =
      clock_source == ClockSource::kManual ? std::nullopt : run_delay_of(this_system_id());
  if (!delay) return 1;
  int64_t cpu_time = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  double ran = cpu_time - std::exchange(ran_before, cpu_time),
         waited = *delay - std::exchange(waited_before, *delay);
  return ran > 0 ? std::clamp(1 + waited / ran, 1.0, kMostSlowdown) : 1;
}

}  // namespace

Pacer::Pacer(double share)
    : ticks_per_cost_(1 / share / nanoseconds_per_tick()),
      review_interval_(kReviewInterval / nanoseconds_per_tick()),
      paid_until_(now() - Ticks(kMostCredit * ticks_per_cost_)) {}

void Pacer::charge(Ticks time, int64_t cost) {
  Ticks from = std::max<Ticks>(paid_until_, time - Ticks(kMostCredit * ticks_per_cost_));
  bool is_in_debt = from > time;
  if (is_in_debt && time >= next_review_) next_review_ = time + review_interval_, slowdown_ = own_slowdown();
  paid_until_ = from + Ticks(cost * ticks_per_cost_ * (is_in_debt ? slowdown_.get() : 1));
}

}  // namespace proflens

#include "steps/step_series.h"

#include <algorithm>
#include <cmath>

namespace proflens {
namespace {

constexpr size_t kDoubtful = 2;   // steps after the first that may be warm-up too
constexpr size_t kCompared = 16;  // the steps after those, which say what is usual
constexpr int kWarmUpFactor = 3;
constexpr int kBinsPerDoubling = 64;

// Batches come in bursts, so a long wait for one is no sign of warm-up.
Ticks computing(const StepSpan& step) { return step.spent.in_phases() - step.spent[kInput]; }

int bin_of(Ticks time) {
  int exponent;
  double fraction = std::frexp(double(time), &exponent);  // from a half to 1
  return exponent * kBinsPerDoubling + int(fraction * 2 * kBinsPerDoubling);
}

void extend(StepSpan& span, const StepSpan& next) {
  span.count += next.count;
  span.end = next.end;
  span.spent += next.spent;
}

}  // namespace

void StepSeries::add(const StepSpan& step, const StackTimes& other) {
  if (is_settled_) return keep(step, other);
  early_.emplace_back(step, other);
  if (early_.size() == kDoubtful + kCompared) settle();
}

void StepSeries::settle() {
  Ticks later = 0;
  int64_t compared = int64_t(early_.size()) - int64_t(kDoubtful);
  for (size_t i = kDoubtful; i < early_.size(); ++i) later += computing(early_[i].first);
  for (size_t i = 0; i < early_.size(); ++i) {
    bool is_slow = compared >= 2 && computing(early_[i].first) * compared > kWarmUpFactor * later;
    i < kDoubtful&& is_slow ? void(++warm_up) : keep(early_[i].first, early_[i].second);
  }
  early_ = {};
  is_settled_ = true;
}

void StepSeries::keep(const StepSpan& step, const StackTimes& other) {
  Ticks time = step.spent.in_phases();
  for (int i = 0; i < kFigures; ++i) most[i] = std::max(most[i], step.spent[i]);
  Bin& bin = histogram[bin_of(time)];
  ++bin.count, bin.time += time;
  other_stacks.add(other);

  if (slowest.size() < kMostSlowest || time > slowest.back().spent.in_phases()) {
    auto is_quicker = [&](const StepSpan& known) { return known.spent.in_phases() < time; };
    slowest.insert(std::find_if(slowest.begin(), slowest.end(), is_quicker), step);
    if (slowest.size() > kMostSlowest) slowest.pop_back();
  }

  if (!buckets.empty() && step.end - buckets.back().start < narrowest_) return extend(buckets.back(), step);
  if (buckets.size() == kMostBuckets) merge_two_buckets();
  buckets.push_back(step);
}

// The pair that is narrowest for its age.
void StepSeries::merge_two_buckets() {
  Ticks end = buckets.back().end, least_age = (end - buckets.front().start) / 16 + 1;
  size_t best = 0;
  double least = INFINITY;
  for (size_t i = 0; i + 1 < buckets.size(); ++i) {
    double cost =
        double(buckets[i + 1].end - buckets[i].start) / double(end - buckets[i + 1].end + least_age);
    if (cost < least) least = cost, best = i;
  }
  extend(buckets[best], buckets[best + 1]);
  buckets.erase(buckets.begin() + best + 1);
}

}  // namespace proflens

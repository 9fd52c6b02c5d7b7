#include <gtest/gtest.h>

#include <random>

#include "steps/step_clock.h"

namespace proflens {
namespace {

TEST(StepSeries, StaysSmallAndLosesNoTimeHoweverManyStepsThereAre) {
  std::mt19937_64 random(1);
  StepSeries series(100'000, false);
  Ticks time = 0;
  constexpr int64_t kSteps = 200'000;
  for (int64_t number = 0; number < kSteps; ++number) {
    StepSpan step{number, 1, time};
    step.spent[kForward] = number == 1234 ? 90'000 : 1000 + random() % 3000;
    step.end = time += step.spent[kForward];
    series.add(step, {});
  }
  EXPECT_EQ(series.buckets.size(), StepSeries::kMostBuckets);
  EXPECT_LE(series.histogram.size(), 130u);
  EXPECT_EQ(series.slowest.size(), StepSeries::kMostSlowest);
  EXPECT_EQ(series.slowest.front().first, 1234);
  EXPECT_LT(series.buckets.back().count * 10, series.buckets.front().count);

  int64_t next = 0;
  Ticks sum = 0;
  for (const StepSpan& bucket : series.buckets) {
    EXPECT_EQ(bucket.first, next);
    next += bucket.count, sum += bucket.spent[kForward];
  }
  EXPECT_EQ(next, kSteps);
  EXPECT_EQ(sum, time);
}

TEST(StepClock, WaitsAreCommunicationAndTheRecordersOwnWorkIsNothing) {
  Reading reading;
  StepClock clock(reading, 1);
  clock.begin(kBackward, reading);
  reading.time += 100, reading.waited += 30, reading.own_work += 20;
  EXPECT_TRUE(clock.end_backward(reading));
  EXPECT_EQ(clock.tally()[kBackward], 50);
  EXPECT_EQ(clock.tally()[kCommunication], 30);
  EXPECT_EQ(clock.tally().in_phases(), 80);
}

}  // namespace
}  // namespace proflens

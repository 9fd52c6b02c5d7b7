#include "sampler/sample_buckets.h"

#include <map>
#include <random>

#include "tests/scripted_recording.h"

namespace proflens {
namespace {

TEST(SampleBuckets, SamplesOfOneStackNodeAndStateShareAnEntry) {
  SampleBuckets samples(100, 1000);
  EXPECT_EQ(samples.advance(130), 30);
  samples.add({1, 1, State::kPython, 1, 30, 30});
  EXPECT_EQ(samples.advance(140), 10);
  samples.add({1, 1, State::kPython, 1, 10, 5});
  samples.add({1, 1, State::kIo, 1, 10, 0});
  samples.add({1, 2, State::kPython, 1, 10, 0});
  samples.add({2, 1, State::kPython, 1, 10, 0});
  ASSERT_EQ(samples.buckets().size(), 1u);
  const auto& [start, end, entries] = samples.buckets()[0];
  EXPECT_EQ((Figures{start, end, int64_t(entries.size())}), (Figures{100, 140, 4}));
  EXPECT_EQ((Figures{entries[0].samples, entries[0].time, entries[0].critical}), (Figures{2, 40, 35}));
}

TEST(SampleBuckets, AClockThatStepsBackGivesAnEmptyTick) {
  SampleBuckets samples(100, 1000);
  samples.advance(200);
  EXPECT_EQ(samples.advance(150), 0);
  EXPECT_EQ(samples.advance(210), 10);
}

TEST(SampleBuckets, ALongRunLosesNoTimeAndKeepsItsRecentPastSharpest) {
  std::mt19937 random(1);
  SampleBuckets samples(0, 10);
  std::map<uint32_t, Ticks> given, kept;
  for (Ticks time = 500; time <= 2'000'000; time += 500) {
    uint32_t stack = random() % 5 + 1;
    Ticks elapsed = samples.advance(time);
    samples.add({stack, 0, State::kPython, 1, elapsed, elapsed});
    given[stack] += elapsed;
  }
  const std::vector<SampleBuckets::Bucket>& buckets = samples.buckets();
  Ticks reached = 0;
  for (const SampleBuckets::Bucket& bucket : buckets) {
    ASSERT_EQ(bucket.start, reached);
    for (const SampleBuckets::Entry& entry : bucket.entries)
      reached += entry.time, kept[entry.stack] += entry.time;
    ASSERT_EQ(bucket.end, reached);
  }
  EXPECT_EQ(kept, given);
  EXPECT_EQ(buckets.size(), SampleBuckets::kMostBuckets);
  EXPECT_GT(buckets.front().end - buckets.front().start, 4 * (buckets.back().end - buckets.back().start));
}

TEST(SampleBuckets, ManyStacksMakeBucketsMergeSooner) {
  constexpr uint32_t kStacks = 2000;
  SampleBuckets samples(0, 10);
  for (Ticks time = 10; time <= 300; time += 10) {
    samples.advance(time);
    for (uint32_t stack = 1; stack <= kStacks; ++stack) samples.add({stack, 0, State::kPython, 1, 10, 10});
  }
  EXPECT_EQ(samples.buckets().size(), SampleBuckets::kMostEntries / kStacks + 1);  // with the open one
}

}  // namespace
}  // namespace proflens

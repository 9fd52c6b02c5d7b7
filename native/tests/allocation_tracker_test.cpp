#include <map>
#include <numeric>
#include <random>

#include "tests/scripted_recording.h"

namespace proflens {
namespace {

// The tracker alone, with no recording around it.
class AllocationTrackerTest : public ScriptedRecording {
 protected:
  AllocationTrackerTest() { tracker.open({true, true, 2}, now()); }
  ~AllocationTrackerTest() { tracker.discard(); }

  static Site at(uint32_t line, uint32_t run = 0) { return {line, 0, run}; }
  int64_t level(int device = kCpu) { return tracker.counters(device).level; }

  Figures sizes_at_peak(int device = kCpu) {
    Figures sizes;
    for (const Block& block : tracker.state(device).at_peak) sizes.push_back(block.size);
    return sizes;
  }

  AllocationTracker tracker;
};

TEST_F(AllocationTrackerTest, ThePeakHasItsLineItsTimeAndTheBlocksThatWereAliveThen) {
  tracker.add(0x10, 100, at(1));
  advance(5);
  tracker.add(0x20, 300, at(2));
  advance(5);
  tracker.remove(0x20, at(3));
  tracker.add(0x20, 200, at(4));  // the same address, but after the peak
  const DeviceCounters& cpu = tracker.counters(kCpu);
  EXPECT_EQ((Figures{level(), cpu.peak, cpu.peak_line, cpu.peak_time}), (Figures{300, 400, 2, kStart + 5}));
  EXPECT_EQ(sizes_at_peak(), (Figures{300, 100}));
}

TEST_F(AllocationTrackerTest, TheBlocksAtThePeakAreThoseOfACopyTakenThere) {
  std::mt19937_64 random(1);
  std::map<uintptr_t, int64_t> live;
  Figures copy;
  for (int step = 0; step < 3000; ++step) {
    uintptr_t address = random() % 40 + 1;
    if (auto found = live.find(address); found != live.end()) {
      ASSERT_EQ(tracker.remove(address, {}), found->second);
      live.erase(found);
    } else {
      tracker.add(address, live[address] = random() % (step + 1) + 1, {});
    }
    Figures sizes;
    for (auto [_, size] : live) sizes.push_back(size);
    std::sort(sizes.rbegin(), sizes.rend());
    ASSERT_EQ(level(), std::reduce(sizes.begin(), sizes.end()));
    if (level() > std::reduce(copy.begin(), copy.end())) copy = sizes;
    ASSERT_EQ(sizes_at_peak(), copy) << "at step " << step;
  }
}

TEST_F(AllocationTrackerTest, FreeingWhatIsOlderThanTheRecordingHidesNothing) {
  tracker.add(0x10, 100, {});
  EXPECT_EQ(tracker.remove(0x20, {}), std::nullopt);
  tracker.count(-50, 0);
  tracker.count_under_gil(-50, 0);
  tracker.count(8, 0);
  EXPECT_EQ(level(), 108);
}

TEST_F(AllocationTrackerTest, AnAddressThatComesAgainShowsThatItsBlockWasFreedUnseen) {
  tracker.add(0x10, 100, {});
  EXPECT_EQ(tracker.add(0x10, 30, {}), 100);
  EXPECT_EQ(level(), 30);
}

TEST_F(AllocationTrackerTest, UnmappingTheMiddleOfAMappingLeavesItsEnds) {
  tracker.map(1000, 1000, at(1));
  EXPECT_EQ(tracker.unmap(1200, 300, {}), 300);
  EXPECT_FALSE(tracker.is_mapped(1200, 300));
  EXPECT_TRUE(tracker.is_mapped(1200, 301));
  EXPECT_EQ((Figures{level(), tracker.size_of(1000), tracker.size_of(1500)}), (Figures{700, 200, 500}));
  EXPECT_EQ(tracker.unmap(500, 5000, {}), 700);
  EXPECT_EQ(level(), 0);
}

TEST_F(AllocationTrackerTest, ABlockIsTemporaryIfItDiesInTheRunOfTheLineThatMadeIt) {
  for (int64_t i = 1; i <= 3; ++i) tracker.add(i, kLargeSize * (4 - i), at(7, 1));
  tracker.remove(1, at(7, 1));
  tracker.remove(2, at(7, 2));
  tracker.remove(3, at(8, 1));
  std::vector<bool> temporary;
  for (const Block& block : tracker.state(kCpu).at_peak) temporary.push_back(block.temporary);
  EXPECT_EQ(temporary, (std::vector{true, false, false}));
}

TEST_F(AllocationTrackerTest, AGpuHasTheTotalsThatItsAllocatorReports) {
  int device = tracker.report(3, 0x10, -100, 900, 2048, at(1));  // so the level stood at 1000 before
  tracker.report(3, 0x20, 50, 950, 4096, at(2));
  const DeviceCounters& gpu = tracker.counters(device);
  EXPECT_EQ((Figures{gpu.gpu, level(device), gpu.peak, gpu.reserved_peak}), (Figures{3, 950, 1000, 4096}));
  EXPECT_EQ(level(kCpu), 0);
}

TEST_F(AllocationTrackerTest, ARefusedRequestKeepsTheLargestLiveBlocks) {
  for (int size = 1; size <= 300; ++size) tracker.add(size, size, {});
  tracker.fail(-1, 1 << 30, at(9));
  FailedRequest failure = tracker.failures().at(0);
  EXPECT_EQ((Figures{failure.size, failure.level, failure.line}), (Figures{1 << 30, 300 * 301 / 2, 9}));
  EXPECT_EQ((Figures{failure.alive[0].size, failure.alive[failure.count - 1].size}), (Figures{300, 101}));
}

TEST_F(AllocationTrackerTest, EventsPastTheCapAndAfterTheEndAreNotKept) {
  for (uintptr_t address : {1, 2, 3}) tracker.add(address, 10, {});
  tracker.stop();
  tracker.add(4, 10, {});
  EXPECT_EQ((Figures{int64_t(tracker.events().size()), tracker.dropped_events(), level()}),
            (Figures{2, 1, 30}));
}

}  // namespace
}  // namespace proflens

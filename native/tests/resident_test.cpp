#include <gtest/gtest.h>

#include <map>
#include <random>

#include "resident/history.h"

namespace proflens {
namespace {

constexpr int64_t kMiB = 1 << 20;

// The kernel is scripted: a block's address is its number of gibibytes, and it is written from its start.
class Resident : public testing::Test {
 protected:
  using Holdings = std::map<std::pair<Held, uint32_t>, int64_t>;

  Resident() { written.clear(); }

  static int64_t measure(uintptr_t address, int64_t size, int64_t& gap) {
    return gap = std::clamp<int64_t>(written[address >> 30] - address % (1 << 30), 0, size);
  }

  void add(int block, int64_t size, int64_t resident, uint32_t stack) {
    written[block] = resident * kMiB;
    holders.add(Held::kBlocks, uintptr_t(block) << 30, size * kMiB, stack);
  }
  void remove(int block) { holders.remove(uintptr_t(block) << 30, 0, 99); }

  Holdings read(int64_t level, uint32_t running) {
    holders.settle({level * kMiB}, running, true);
    Holdings found;
    for (const Holder& holder : holders.all()) found[{holder.kind, holder.stack}] += holder.bytes / kMiB;
    return found;
  }

  static inline std::map<int, int64_t> written;
  ResidentHolders holders{ResidentSize(), measure};
};

TEST_F(Resident, ABlockHoldsOnlyItsWrittenPart) {
  add(1, 500, 0, 1);
  EXPECT_EQ(read(0, 1), Holdings());
  written[1] = 100 * kMiB;
  EXPECT_EQ(read(130, 2), (Holdings{{{Held::kBlocks, 1}, 100}, {{Held::kUntracked, 2}, 30}}));
}

TEST_F(Resident, FreedPagesThatStayAreKeptUntilTheyAreUsedAgain) {
  add(1, 100, 100, 1);
  read(100, 1);
  remove(1);
  EXPECT_EQ(read(100, 2), (Holdings{{{Held::kFree, 1}, 100}}));
  add(2, 60, 60, 3);
  EXPECT_EQ(read(100, 3), (Holdings{{{Held::kBlocks, 3}, 60}, {{Held::kFree, 1}, 40}}));
}

TEST_F(Resident, AFallComesOffTheRunningStackAndThenOffTheLatest) {
  read(100, 1), read(150, 2), read(170, 3);
  EXPECT_EQ(read(110, 2), (Holdings{{{Held::kUntracked, 1}, 100}, {{Held::kUntracked, 3}, 10}}));
}

TEST_F(Resident, AnArenaThatFillsSlowlyTakesNothingFromOthers) {
  read(100, 1);
  holders.add(Held::kArenas, 1 << 30, kMiB, 2);
  read(100, 2);
  EXPECT_EQ(read(101, 3), (Holdings{{{Held::kArenas, 2}, 1}, {{Held::kUntracked, 1}, 100}}));
}

TEST_F(Resident, AMeasurementMayBeAheadOfItsReading) {
  read(100, 1);
  add(1, 200, 20, 2);
  read(105, 2);
  written[1] = 200 * kMiB;
  read(130, 2);
  EXPECT_EQ(read(300, 3), (Holdings{{{Held::kBlocks, 2}, 200}, {{Held::kUntracked, 1}, 100}}));
}

TEST_F(Resident, PagesThatWereOnlyReadAreNotHeld) {
  add(1, 500, 0, 1);
  read(0, 1);
  written[1] = 500 * kMiB;
  read(10, 2);
  EXPECT_EQ(read(20, 2), (Holdings{{{Held::kUntracked, 2}, 20}}));
}

TEST_F(Resident, HoldersAddUpWhateverHappens) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    int block = 1 + random() % 20, stack = random() % 6, size = 1 + random() % 40;
    if (random() % 2) add(block, size, random() % (size + 1), stack);
    if (random() % 3 == 0) remove(1 + random() % 20);
    if (random() % 3 == 0) holders.count_small((int(random() % 9) - 4) * kMiB, stack);
    int64_t level = random() % 400, sum = 0;
    for (auto [holder, size] : read(level, stack)) sum += size;
    ASSERT_EQ(sum, level) << round;
  }
}

TEST(ResidentOverTime, ABriefHumpKeepsItsHolderHoweverLongTheRun) {
  ResidentHistory history(0, 1);
  for (Ticks time = 0; time < 100'000; ++time) {
    int64_t level = time == 777 ? 900 : time % 7;
    Moment& moment = history.add(time, {level}, {0, 1});
    if (moment.gives_way_to(level, 0)) moment = {time, uint32_t(time), level};
  }
  EXPECT_LE(history.buckets().size(), ResidentHistory::kMostBuckets);
  const ResidentHistory::Bucket& hump = history.buckets()[777 / history.width()];
  EXPECT_EQ(std::tuple(hump.high, hump.moment.running), std::tuple(900, 777));
}

}  // namespace
}  // namespace proflens

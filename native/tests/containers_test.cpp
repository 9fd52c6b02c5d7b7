#include <gtest/gtest.h>

#include <map>
#include <random>
#include <thread>

#include "support/arena.h"
#include "support/crc32.h"
#include "support/flat_map.h"
#include "support/small_vector.h"
#include "support/stack.h"

namespace proflens {
namespace {

TEST(FlatMap, AgreesWithTheStandardMapThroughInsertionsAndRemovals) {
  std::mt19937_64 random(1);
  FlatMap<int> map;
  std::map<uint64_t, int> expected;
  for (int step = 0; step < 20'000; ++step) {
    uint64_t key = (random() % 300 + 1) * 4096;  // like addresses
    if (random() % 2) {
      map[key] = expected[key] = step;
    } else if (int value; map.take(key, value)) {
      ASSERT_EQ(value, expected.at(key));
      expected.erase(key);
    }
    ASSERT_EQ(map.find(key) != nullptr, expected.count(key) == 1);
    ASSERT_EQ(map.size(), expected.size());
  }
  std::map<uint64_t, int> visited;
  map.each([&](uint64_t key, int value) { visited[key] = value; });
  EXPECT_EQ(visited, expected);
}

TEST(FlatMap, AKeyThatComesBackHasAFreshValue) {
  FlatMap<int> map;
  int value = map[7] = 5;
  ASSERT_TRUE(map.take(7, value));
  EXPECT_EQ(map[7], 0);
}

TEST(Arena, ItemsStayWhereTheyAreAndComeInRunsThatEndWithAChunk) {
  Arena<int, 4> arena;
  int* first = &arena.append([](int& item) { item = 0; });
  for (int i = 1; i < 100; ++i) arena.append([&](int& item) { item = i; });
  EXPECT_EQ(first, &arena[0]);
  std::vector<std::vector<int>> runs;
  arena.each_run(3, 10, [&](const int* items, size_t count) { runs.emplace_back(items, items + count); });
  EXPECT_EQ(runs, (std::vector<std::vector<int>>{{3}, {4, 5, 6, 7}, {8, 9}}));
}

TEST(Arena, AReaderBesideTheWriterSeesOnlyWholeItems) {
  constexpr size_t kItems = 50'000;
  Arena<size_t, 16> arena;
  std::thread writer([&] {
    for (size_t i = 1; i <= kItems; ++i) arena.append([&](size_t& item) { item = i; });
  });
  size_t read = 0, wrong = 0;
  while (read < kItems) arena.each(read, arena.size(), [&](size_t item) { wrong += item != ++read; });
  writer.join();
  EXPECT_EQ(wrong, 0u);
}

TEST(Stack, KeepsItsOrderAsItGrowsAndLosesAMiddleItem) {
  std::mutex structure;
  Stack<int> stack;
  EXPECT_EQ(stack.top(), nullptr);
  for (int i = 0; i < 20; ++i) stack.push(structure) = i;
  stack.remove(1);
  EXPECT_EQ(std::tuple(stack.size(), stack[0], stack[1], *stack.top()), std::tuple(19u, 0, 2, 19));
  stack.pop();
  EXPECT_EQ(stack.push(structure), 19);  // a popped item is kept, with its buffers
}

TEST(SmallVector, GrowsAroundItsFirstItemAndForgetsItWhenCleared) {
  SmallVector<int> items;
  EXPECT_FALSE(items.has(0));
  items.resize(1);
  items[0] = 5;
  items.resize(3);
  EXPECT_EQ(std::tuple(items.size(), items[0], items[2]), std::tuple(3u, 5, 0));
  EXPECT_FALSE(items.has(3));
  items.clear();
  items.resize(1);
  EXPECT_EQ(items[0], 0);
}

TEST(Crc32, GivesThePublishedValues) {
  EXPECT_EQ(crc32(""), 0u);
  EXPECT_EQ(crc32("123456789"), 0xcbf43926u);
  EXPECT_EQ(crc32("The quick brown fox jumps over the lazy dog"), 0x414fa339u);
}

}  // namespace
}  // namespace proflens

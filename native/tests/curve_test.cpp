#include "memory/curve.h"

#include <gtest/gtest.h>

#include <array>
#include <map>
#include <random>

namespace proflens {
namespace {

using Levels = std::map<size_t, std::array<int64_t, 3>>;  // low, high and last, by bucket

Levels levels_of(const Curve& curve) {
  Levels levels;
  for (size_t i = 0; i < curve.buckets().size(); ++i) {
    const Curve::Bucket& bucket = curve.buckets()[i];
    if (!bucket.empty()) levels[i] = {bucket.low, bucket.high, bucket.last};
  }
  return levels;
}

TEST(Curve, AfterAnyGrowthEachBucketIsAsIfItHadAlwaysBeenThatWide) {
  std::mt19937_64 random(1);
  std::vector<std::pair<Ticks, int64_t>> points;
  Curve curve;
  for (Ticks time = 1; time < Ticks{1} << 45; time += 1 + random() % (time / 100 + 1)) {
    points.emplace_back(time, random() % 1000);
    curve.add(time, points.back().second, 0);
  }
  Levels expected;
  for (auto [time, level] : points) {
    auto& [low, high, last] =
        expected.try_emplace(time / curve.width(), std::array{level, level, level}).first->second;
    low = std::min(low, level), high = std::max(high, level), last = level;
  }
  EXPECT_EQ(levels_of(curve), expected);
  EXPECT_EQ(curve.width() * Ticks(curve.buckets().size()), Ticks{1} << 45);
}

TEST(Curve, ATouchRaisesTheHighButNotTheLastLevel) {
  Curve curve;
  curve.add(0, 10, 0);
  curve.touch(1, 99);
  EXPECT_EQ(levels_of(curve), (Levels{{0, {10, 99, 10}}}));
}

TEST(Curve, ATimeBeforeTheStartCountsAsTheStart) {
  Curve curve;
  curve.add(-5, 10, 0);
  EXPECT_EQ(levels_of(curve), (Levels{{0, {10, 10, 10}}}));
}

}  // namespace
}  // namespace proflens

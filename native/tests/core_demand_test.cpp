#include "sampler/core_demand.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "profile/event_loop_holds.h"

namespace proflens {
namespace {

class ControlGroups : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void write(const char* name, const char* text) {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  CpuQuota quota() const { return CpuQuota((root_ / "membership").c_str(), root_.c_str()); }

 private:
  const std::filesystem::path root_ = testing::TempDir() + "cgroups-" + std::to_string(getpid());
};

TEST_F(ControlGroups, TheTightestLimitOnTheWayUpCounts) {
  write("membership", "0::/pod/job\n");
  write("pod/job/cpu.max", "max 100000\n");
  write("pod/cpu.max", "50000 100000\n");
  write("pod/cpu.stat", "usage_usec 9\nnr_periods 40\nnr_throttled 30\nthrottled_usec 7\n");
  write("cpu.max", "400000 100000\n");
  EXPECT_EQ(quota().cores(), 0.5);
  EXPECT_EQ(quota().periods().all, 40);
  EXPECT_EQ(quota().periods().throttled, 30);
}

TEST_F(ControlGroups, AContainerOfVersionOneHasItsGroupAtTheTop) {
  write("membership", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n0::/\n");
  write("cpu/cpu.cfs_quota_us", "150000\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(quota().cores(), 1.5);
  write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(quota().cores(), 0);
}

TEST(CoreDemands, KeepTheirSumsInBoundedRoom) {
  CoreDemands demands;
  for (Ticks start = 0; start < 10'000; ++start) demands.add({start, start + 1, 3, 2, 5});
  int64_t delay = 0;
  for (const CoreDemand& row : demands.rows) {
    delay += row.run_delay;
    EXPECT_EQ(row.cpu_time, 2 * (row.end - row.start));
  }
  EXPECT_EQ(delay, 50'000);
  EXPECT_LE(demands.rows.size(), CoreDemands::kMostRows);
}

TEST(EventLoopHolds, CountBlockingAtOnceAndRunningOnlyLate) {
  EventLoopHolds holds(25);
  Callback callback;
  callback.move_to(1);
  holds.add(callback, 7, State::kSleep, 10);
  EXPECT_TRUE(holds.rows.empty());  // no other task
  holds.tasks = 3;
  callback.move_to(2);
  for (int tick = 0; tick < 5; ++tick) holds.add(callback, 8, State::kPython, 10);
  callback.move_to(1);
  holds.add(callback, 7, State::kSleep, 10);
  ASSERT_EQ(holds.rows.size(), 2);
  EXPECT_EQ(std::pair(holds.rows[0].time, holds.rows[0].longest), (std::pair<Ticks, Ticks>(20, 50)));
  EXPECT_EQ(std::pair(holds.rows[1].time, holds.rows[1].longest), (std::pair<Ticks, Ticks>(10, 10)));
}

}  // namespace
}  // namespace proflens

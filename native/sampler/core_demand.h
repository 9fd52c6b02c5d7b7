// How much of the cores was asked for by threads that run no Python, such as a library's pool; and how often
// the container was stopped for having used its share.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "platform/clock.h"
#include "platform/cpu_quota.h"
#include "support/flat_map.h"

namespace proflens {

struct CoreDemand {
  Ticks start, end;
  int threads;                  // of those, the ones that had a real part in the work
  int64_t cpu_time, run_delay;  // their nanoseconds on a core, and waiting for one
  CpuQuota::Periods periods;
  double quota;  // in cores, or 0
};

// Stretches of one recording. When they are full, neighbours merge.
class CoreDemands {
 public:
  static constexpr size_t kMostRows = 128;

  void add(const CoreDemand& demand);

  std::vector<CoreDemand> rows;

 private:
  Ticks width_ = 0;
};

class ThreadCensus {
 public:
  // Since the last call; nothing at the first. A `process` of 0 is this one.
  std::optional<CoreDemand> take(pid_t process, const std::vector<int>& python_threads);

 private:
  struct Clocks {
    int64_t cpu_time = 0, run_delay = 0;
    bool is_ours = false;
  };

  FlatMap<Clocks> clocks_;  // by system id
  std::optional<CpuQuota> quota_;
  CpuQuota::Periods periods_;
  Ticks last_ = 0;
};

}  // namespace proflens

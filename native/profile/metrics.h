// Components: quantities that are read at the start and the end of a call or range, only on request.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace proflens {

using MetricSet = uint64_t;  // a bit for each; those past the built-in ones are the user's callables
constexpr int kMaxMetrics = 64;

struct MetricInfo {
  const char* name;
  const char* unit;
  const char* description;
};

extern std::atomic<int64_t> bytes_logged;  // our own writing, which is not the program's
extern std::atomic<int> log_writes;        // under way: the kernel counts their bytes before we can

int built_in_metrics();
const MetricInfo& metric_info(int metric);
void count_usage_of_children(bool children);

struct MetricReading {
  int metric;
  double value;
  double wall;
};

using MetricReadings = std::vector<MetricReading>;

// One that cannot be read is left out. A user's callable may release the GIL.
MetricReadings read_metrics(MetricSet metrics);

inline MetricReadings read_built_in_metrics(MetricSet metrics) {
  return read_metrics(metrics & ((MetricSet{1} << built_in_metrics()) - 1));
}

struct MetricSample {
  double value;
  double weight;  // 0 where samples add up; otherwise they are averaged by it
};

MetricSample measure_between(const MetricReading& start, const MetricReading& end, bool resumed);

}  // namespace proflens

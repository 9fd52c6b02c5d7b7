#include "profile/metrics.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <iterator>
#include <optional>

#include "platform/clock.h"
#include "profile/threads.h"
#include "support/own_heap.h"

namespace proflens {
namespace {

constexpr int kTriesBesideLog = 2000;  // a disk that hangs must not hang the program

int usage_of = RUSAGE_SELF;
double bytes_we_read = 0;  // from /proc, which the kernel counts as the program's reading

double in_nanoseconds(const timeval& time) { return time.tv_sec * 1e9 + time.tv_usec * 1e3; }

// Reads each source at most once, however many components need it. NaN means unreadable.
class Sources {
 public:
  const rusage& usage() { return cached_usage(usage_of, chosen_); }
  double user_with_children() {
    return in_nanoseconds(self().ru_utime) + in_nanoseconds(children().ru_utime);
  }
  double system_with_children() {
    return in_nanoseconds(self().ru_stime) + in_nanoseconds(children().ru_stime);
  }
  double cpu_with_children() { return user_with_children() + system_with_children(); }

  double pages(int column) {
    const char* text = file("/proc/self/statm", statm_);
    return number_in_column(text, column) * sysconf(_SC_PAGESIZE);
  }

  double io(const char* key) {
    const char* found = strstr(file("/proc/self/io", io_), key);
    return found ? number_in_column(found + strlen(key), 0) : NAN;
  }

  double characters_read() {
    double total = io("rchar:");
    return total - read_before_io_;
  }

  double characters_written() {
    for (int tries = 0; tries < kTriesBesideLog; ++tries) {
      double total = io("wchar:");
      if (!log_writes && bytes_logged == logged_before_io_) return total - logged_before_io_;
      io_.reset();
      usleep(100);
    }
    return NAN;
  }

  double network(int column) {
    const char* text = file("/proc/self/net/dev", network_);
    double total = *text ? 0 : NAN;
    while ((text = strchr(text, ':'))) total += number_in_column(++text, column);
    return total;
  }

 private:
  const rusage& self() { return cached_usage(RUSAGE_SELF, self_); }
  const rusage& children() { return cached_usage(RUSAGE_CHILDREN, children_); }

  static const rusage& cached_usage(int who, std::optional<rusage>& usage) {
    if (!usage) getrusage(who, &usage.emplace());
    return *usage;
  }

  const char* file(const char* path, std::optional<Text>& text) {
    if (!text) {
      if (&text == &io_) read_before_io_ = bytes_we_read, logged_before_io_ = bytes_logged;
      read_file(path, text.emplace());
      bytes_we_read += text->size();
    }
    return text->c_str();
  }

  static double number_in_column(const char* text, int column) {
    for (char* end;; text = end) {
      double number = strtoull(text, &end, 10);
      if (end == text) return NAN;
      if (column-- == 0) return number;
    }
  }

  std::optional<rusage> chosen_, self_, children_;
  std::optional<Text> statm_, io_, network_;
  double read_before_io_ = 0;
  int64_t logged_before_io_ = 0;
};

enum class Kind { kChange, kPercentOfWall, kLevelAtEnd, kOnePerCall };

struct Metric {
  MetricInfo info;
  double (*read)(Sources&);
  Kind kind = Kind::kChange;
};

#define READ(expression) []([[maybe_unused]] Sources& from) -> double { return expression; }

// clang-format off
const Metric kMetrics[] = {
  {{"wall_clock", "ns", "elapsed time"}, READ(nanoseconds(CLOCK_MONOTONIC))},
  {{"monotonic_clock", "ns", "CLOCK_MONOTONIC"}, READ(nanoseconds(CLOCK_MONOTONIC))},
  {{"monotonic_raw_clock", "ns", "CLOCK_MONOTONIC_RAW"}, READ(nanoseconds(CLOCK_MONOTONIC_RAW))},
  {{"user_clock", "ns", "user CPU time, with waited-for children"}, READ(from.user_with_children())},
  {{"system_clock", "ns", "kernel CPU time, with waited-for children"}, READ(from.system_with_children())},
  {{"cpu_clock", "ns", "all CPU time, with waited-for children"}, READ(from.cpu_with_children())},
  {{"process_cpu_clock", "ns", "CPU time of the process"}, READ(nanoseconds(CLOCK_PROCESS_CPUTIME_ID))},
  {{"thread_cpu_clock", "ns", "CPU time of the thread"}, READ(nanoseconds(CLOCK_THREAD_CPUTIME_ID))},
  {{"user_mode_time", "ns", "user CPU time"}, READ(in_nanoseconds(from.usage().ru_utime))},
  {{"kernel_mode_time", "ns", "kernel CPU time"}, READ(in_nanoseconds(from.usage().ru_stime))},
  {{"cpu_util", "%", "cpu_clock over elapsed time"}, READ(from.cpu_with_children()), Kind::kPercentOfWall},
  {{"process_cpu_util", "%", "process_cpu_clock over elapsed time"},
   READ(nanoseconds(CLOCK_PROCESS_CPUTIME_ID)), Kind::kPercentOfWall},
  {{"thread_cpu_util", "%", "thread_cpu_clock over elapsed time"},
   READ(nanoseconds(CLOCK_THREAD_CPUTIME_ID)), Kind::kPercentOfWall},
  {{"peak_rss", "bytes", "growth of the highest resident size"}, READ(from.usage().ru_maxrss * 1024.0)},
  {{"current_peak_rss", "bytes", "the highest resident size so far, at the end"},
   READ(from.usage().ru_maxrss * 1024.0), Kind::kLevelAtEnd},
  {{"page_rss", "bytes", "change in resident size"}, READ(from.pages(1))},
  {{"virtual_memory", "bytes", "change in virtual size"}, READ(from.pages(0))},
  {{"num_minor_page_faults", "count", "page faults that needed no I/O"}, READ(from.usage().ru_minflt)},
  {{"num_major_page_faults", "count", "page faults that needed I/O"}, READ(from.usage().ru_majflt)},
  {{"voluntary_context_switch", "count", "times the process gave up a CPU"}, READ(from.usage().ru_nvcsw)},
  {{"priority_context_switch", "count", "times the process was preempted"}, READ(from.usage().ru_nivcsw)},
  {{"num_io_in", "count", "blocks read from storage"}, READ(from.usage().ru_inblock)},
  {{"num_io_out", "count", "blocks written to storage"}, READ(from.usage().ru_oublock)},
  {{"read_char", "bytes", "bytes through read calls"}, READ(from.characters_read())},
  {{"written_char", "bytes", "bytes through write calls"}, READ(from.characters_written())},
  {{"read_bytes", "bytes", "bytes fetched from storage"}, READ(from.io("\nread_bytes:"))},
  {{"written_bytes", "bytes", "bytes sent to storage"}, READ(from.io("\nwrite_bytes:"))},
  {{"network_received", "bytes", "bytes received on all interfaces"}, READ(from.network(0))},
  {{"network_sent", "bytes", "bytes sent on all interfaces"}, READ(from.network(8))},
  {{"trip_count", "count", "times entered"}, READ(0), Kind::kOnePerCall},
};
// clang-format on

}  // namespace

std::atomic<int64_t> bytes_logged{0};
std::atomic<int> log_writes{0};

int built_in_metrics() { return std::size(kMetrics); }
const MetricInfo& metric_info(int metric) { return kMetrics[metric].info; }
void count_usage_of_children(bool children) { usage_of = children ? RUSAGE_CHILDREN : RUSAGE_SELF; }

MetricReadings read_metrics(MetricSet metrics) {
  MetricReadings readings;
  readings.reserve(__builtin_popcountll(metrics));
  Sources sources;
  for (; metrics; metrics &= metrics - 1) {
    int metric = __builtin_ctzll(metrics);
    double value = NAN, wall = 0;
    if (metric >= built_in_metrics()) {
      if (!host.read_custom_metric(metric, value)) continue;
    } else {
      value = kMetrics[metric].read(sources);
      if (kMetrics[metric].kind == Kind::kPercentOfWall) wall = nanoseconds(CLOCK_MONOTONIC);
    }
    if (std::isfinite(value)) readings.push_back({metric, value, wall});
  }
  return readings;
}

MetricSample measure_between(const MetricReading& start, const MetricReading& end, bool resumed) {
  double change = end.value - start.value, wall = std::max(end.wall - start.wall, 1.0);
  switch (start.metric < built_in_metrics() ? kMetrics[start.metric].kind : Kind::kChange) {
    case Kind::kPercentOfWall: return {100 * change / wall, wall};
    case Kind::kLevelAtEnd: return {end.value, 1};
    case Kind::kOnePerCall: return {resumed ? 0.0 : 1.0, 0};
    default: return {change, 0};
  }
}

}  // namespace proflens

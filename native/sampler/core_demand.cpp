#include "sampler/core_demand.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "platform/thread_status.h"
#include "profile/threads.h"

namespace proflens {
namespace {

Text path_of(pid_t process, const char* name) {
  char path[64];
  process ? snprintf(path, sizeof path, "/proc/%d/%s", process, name)
          : snprintf(path, sizeof path, "/proc/self/%s", name);
  return path;
}

std::vector<int> list_threads(pid_t process) {
  std::vector<int> ids;
  long folder =
      syscall(SYS_openat, AT_FDCWD, path_of(process, "task").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return ids;
  alignas(dirent64) char buffer[4096];
  for (long size; (size = syscall(SYS_getdents64, folder, buffer, sizeof buffer)) > 0;) {
    for (long at = 0; at < size; at += reinterpret_cast<dirent64*>(buffer + at)->d_reclen) {
      if (int id = atoi(buffer + at + offsetof(dirent64, d_name))) ids.push_back(id);
    }
  }
  syscall(SYS_close, folder);
  return ids;
}

bool is_ours(pid_t process, int thread) {
  char file[32];
  snprintf(file, sizeof file, "task/%d/comm", thread);
  Text name;
  return read_file(path_of(process, file).c_str(), name) && starts_with(name, "proflens-");
}

void extend(CoreDemand& demand, const CoreDemand& later) {
  demand.end = later.end;
  demand.threads = std::max(demand.threads, later.threads);
  demand.cpu_time += later.cpu_time;
  demand.run_delay += later.run_delay;
  demand.periods.all += later.periods.all;
  demand.periods.throttled += later.periods.throttled;
}

}  // namespace

void CoreDemands::add(const CoreDemand& demand) {
  if (!rows.empty() && rows.back().end - rows.back().start < width_) return extend(rows.back(), demand);
  if (rows.size() == kMostRows) {
    for (size_t i = 0; i < kMostRows / 2; ++i) extend(rows[i] = rows[2 * i], rows[2 * i + 1]);
    rows.resize(kMostRows / 2);
    width_ = (rows.back().end - rows.front().start) / Ticks(rows.size());
  }
  rows.push_back(demand);
}

std::optional<CoreDemand> ThreadCensus::take(pid_t process, const std::vector<int>& python_threads) {
  bool is_first = !quota_;
  if (is_first) quota_.emplace(path_of(process, "cgroup").c_str(), "/sys/fs/cgroup");
  Ticks time = now();
  CpuQuota::Periods periods = quota_->periods(), before = std::exchange(periods_, periods);
  CoreDemand demand{std::exchange(last_, time), time};
  demand.periods = {periods.all - before.all, periods.throttled - before.throttled};
  demand.quota = quota_->cores();

  FlatMap<Clocks> known = std::exchange(clocks_, {});
  for (int id : python_threads) clocks_[id].cpu_time = -1;
  clocks_[this_system_id()].cpu_time = -1;
  std::vector<int64_t> used;
  for (int id : list_threads(process)) {
    std::optional<int64_t> cpu_time = clocks_.find(id) ? std::nullopt : cpu_time_of(id, process);
    if (!cpu_time) continue;
    Clocks last = known[id], &clocks = clocks_[id] = last;
    if (*cpu_time == last.cpu_time || last.is_ours) continue;
    clocks = {*cpu_time, run_delay_of(id, process).value_or(last.run_delay)};
    if (!last.cpu_time && (clocks.is_ours = is_ours(process, id))) continue;
    if (last.cpu_time < 0 || *cpu_time < last.cpu_time) continue;  // it ran Python then, or its id is reused
    demand.cpu_time += used.emplace_back(*cpu_time - last.cpu_time);
    demand.run_delay += clocks.run_delay - last.run_delay;
  }
  // A thread that only wakes now and then is no member of a pool.
  int64_t least = std::max<int64_t>(used.empty() ? 0 : *std::max_element(used.begin(), used.end()) / 8,
                                    (demand.end - demand.start) * nanoseconds_per_tick() / 1000);
  demand.threads = std::count_if(used.begin(), used.end(), [&](int64_t time) { return time >= least; });
  return is_first ? std::nullopt : std::optional(demand);
}

}  // namespace proflens

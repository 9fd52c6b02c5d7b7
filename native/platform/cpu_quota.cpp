#include "platform/cpu_quota.h"

#include <cstdio>

namespace proflens {
namespace {

Text contents_of(const Text& path) {
  Text text;
  return read_file(path.c_str(), text) ? text : Text();
}

int64_t number_after(const Text& text, std::string_view key) {
  size_t found = text.find(key);
  return found == Text::npos ? 0 : atoll(text.c_str() + found + key.size());
}

}  // namespace

// A line is ID:CONTROLLERS:PATH, and version 2 names no controllers. A container sees its own group at the
// top of the mount, whatever the path says, so the way up finds that too.
CpuQuota::CpuQuota(const char* membership, const Text& root) {
  Text lines = contents_of(membership);
  for (size_t start = 0, end; (end = lines.find('\n', start)) != Text::npos; start = end + 1) {
    size_t first = lines.find(':', start), second = lines.find(':', first + 1);
    if (first > end || second > end) continue;
    Text controllers = lines.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == Text::npos) continue;
    Text mount = controllers.empty() ? root : root + "/cpu";
    for (Text path = lines.substr(second + 1, end - second - 1);; path.resize(path.rfind('/'))) {
      consider(mount + path);
      if (path.find('/') == Text::npos) break;
    }
  }
}

void CpuQuota::consider(const Text& folder) {
  Text limit = contents_of(folder + "/cpu.max");
  if (limit.empty())
    limit = contents_of(folder + "/cpu.cfs_quota_us") + contents_of(folder + "/cpu.cfs_period_us");
  long long quota, period;  // no limit reads as "max", or as -1
  if (sscanf(limit.c_str(), "%lld %lld", &quota, &period) != 2 || quota <= 0 || period <= 0) return;
  double cores = double(quota) / period;
  if (!cores_ || cores < cores_) cores_ = cores, statistics_ = folder + "/cpu.stat";
}

CpuQuota::Periods CpuQuota::periods() const {
  if (!cores_) return {};
  Text text = contents_of(statistics_);
  return {number_after(text, "nr_periods "), number_after(text, "nr_throttled ")};
}

}  // namespace proflens

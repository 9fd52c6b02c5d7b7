// The tightest limit that this process's control groups put on its CPU time.
#pragma once

#include <cstdint>

#include "support/own_heap.h"

namespace proflens {

class CpuQuota {
 public:
  struct Periods {
    int64_t all = 0, throttled = 0;
  };

  // `membership` is a file like /proc/self/cgroup, and `root` the folder where the hierarchies are mounted.
  CpuQuota(const char* membership, const Text& root);

  double cores() const { return cores_; }  // 0 without a limit
  Periods periods() const;                 // since the group was made

 private:
  void consider(const Text& folder);

  double cores_ = 0;
  Text statistics_;
};

}  // namespace proflens

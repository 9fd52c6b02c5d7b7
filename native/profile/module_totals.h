// What each module has cost so far. The log's thread copies it, so it is fresh also when the program hangs.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "platform/clock.h"

namespace proflens {

// A module under one chain of callers.
struct ModuleNode {
  struct Memory {
    int64_t allocated, net, peak, rise, reserved_peak;
  };
  struct Totals {
    bool ran = false;
    Ticks time = 0, longest = 0;  // of all stretches, and of one
    std::vector<Memory> memory;   // by device
  };

  uint32_t parent = 0;
  uint32_t row = 0;     // the module's place in its model, which Python keeps
  bool opaque = false;  // modules below it get no nodes
  Shared<int64_t> calls;
  Totals forward, backward;
  int64_t flops = 0, uncounted_products = 0;  // its own, forward
  // The parts of `calls` and `forward` in passes that began with gradients off.
  Shared<int64_t> evaluation_calls;
  Ticks evaluation_time = 0;
};

struct ModuleTotals {
  SpinLock lock;  // the GIL's holder takes it to write, and other threads to read
  std::deque<ModuleNode> nodes{1};
  std::map<uint32_t, Ticks> line_backward;
  Shared<int64_t> passes, timed_passes, backward_passes;
};

}  // namespace proflens

// The memory figures of lines, functions and calls that are still running, which their totals lack.
#pragma once

#include "tracer/thread_tracer.h"

namespace proflens {

struct OpenMemory {
  Owner owner;
  uint32_t id;
  int device;
  int64_t allocated, net, peak, rise, reserved_peak;
};

// Safe beside the running program. What closes while it is read is left out, so nothing counts twice.
std::vector<OpenMemory> open_memory(Recording& recording);

}  // namespace proflens

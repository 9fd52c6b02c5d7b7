// What the kernel says of one of this process's threads.
#pragma once

#include <time.h>

#include <cstdint>
#include <optional>

namespace proflens {

struct SystemCall {
  static constexpr long kRunning = -2;  // or ready to
  static constexpr long kNone = -1;     // blocked outside any, as in a page fault

  long number;
  uintptr_t arguments[2];
};

clockid_t cpu_clock_of(int thread);
std::optional<int64_t> cpu_time_of(int thread);  // nanoseconds; nothing once it has ended
std::optional<SystemCall> system_call_of(int thread);
// Nanoseconds that it was ready but had no core. A wait counts only once it is over.
std::optional<int64_t> run_delay_of(int thread);

int usable_cores();

}  // namespace proflens

// What the kernel says of a thread. A `process` of 0 is this one.
#pragma once

#include <sys/types.h>
#include <time.h>

#include <cstdint>
#include <optional>

namespace proflens {

struct SystemCall {
  static constexpr long kRunning = -2;  // or ready to
  static constexpr long kNone = -1;     // blocked outside any, as in a page fault

  long number;
  uintptr_t arguments[4];
};

clockid_t cpu_clock_of(int thread);
// Nanoseconds; nothing once it has ended. In another process it lags by up to a tick of the scheduler,
// but always changes when the thread gets a core.
std::optional<int64_t> cpu_time_of(int thread, pid_t process = 0);
std::optional<int64_t> cpu_time_of_process(pid_t process);
std::optional<SystemCall> system_call_of(int thread, pid_t process = 0);
// Nanoseconds that it was ready but had no core. A wait counts only once it is over.
std::optional<int64_t> run_delay_of(int thread, pid_t process = 0);

int usable_cores(pid_t process = 0);

}  // namespace proflens

#include "platform/thread_status.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace proflens {
namespace {

// Raw system calls: the sampler's descriptors are private, which would confuse a sanitizer.
template <size_t kSize>
bool read_about(int thread, pid_t process, const char* name, char (&text)[kSize]) {
  process ? snprintf(text, kSize, "/proc/%d/task/%d/%s", process, thread, name)
          : snprintf(text, kSize, "/proc/self/task/%d/%s", thread, name);
  long file = syscall(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  long size = syscall(SYS_read, file, text, kSize - 1);
  syscall(SYS_close, file);
  return size > 0 && (text[size] = '\0', true);
}

std::optional<int64_t> time_on(clockid_t clock) {
  timespec time;
  if (clock_gettime(clock, &time) != 0) return {};
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

}  // namespace

// As pthread_getcpuclockid makes it, which would need a handle that is known to be alive.
clockid_t cpu_clock_of(int thread) { return ~unsigned(thread) << 3 | 6; }

std::optional<int64_t> cpu_time_of(int thread, pid_t process) {
  if (!process) return time_on(cpu_clock_of(thread));
  // Its clock is closed to other processes. Each of its turns on a core counts as a nanosecond more.
  char text[80], *rest;
  if (read_about(thread, process, "schedstat", text)) {
    int64_t time = strtoll(text, &rest, 10);
    strtoll(rest, &rest, 10);
    if (int64_t turns = strtoll(rest, nullptr, 10)) return time + turns;
  }
  // A kernel without those figures has only the sum of all threads.
  return read_about(thread, process, "comm", text) ? cpu_time_of_process(process) : std::nullopt;
}

std::optional<int64_t> cpu_time_of_process(pid_t process) {
  clockid_t clock = CLOCK_PROCESS_CPUTIME_ID;
  return process && clock_getcpuclockid(process, &clock) != 0 ? std::nullopt : time_on(clock);
}

std::optional<SystemCall> system_call_of(int thread, pid_t process) {
  char text[200], *rest;
  if (!read_about(thread, process, "syscall", text)) return {};
  if (text[0] == 'r') return SystemCall{SystemCall::kRunning};
  SystemCall call{strtol(text, &rest, 10)};
  for (uintptr_t& argument : call.arguments) argument = strtoull(rest, &rest, 16);
  return call;
}

std::optional<int64_t> run_delay_of(int thread, pid_t process) {
  char text[80], *rest;
  if (!read_about(thread, process, "schedstat", text) || !strtoll(text, &rest, 10)) return {};
  return strtoll(rest, nullptr, 10);
}

int usable_cores(pid_t process) {
  cpu_set_t cores[8];
  return sched_getaffinity(process ? process : getpid(), sizeof cores, cores) == 0
             ? CPU_COUNT_S(sizeof cores, cores)
             : 0;
}

}  // namespace proflens

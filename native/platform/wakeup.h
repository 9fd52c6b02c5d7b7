// Lets one thread sleep until another wakes it. Unlike a condition variable, it can be woken from a signal
// handler; a semaphore could be too, but waits by the monotonic clock only from glibc 2.30.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <ctime>

namespace proflens {

class Wakeup {
 public:
  void wake() {
    is_due_ = 1;
    syscall(SYS_futex, &is_due_, FUTEX_WAKE_PRIVATE, 1);
  }

  // Both return at once if there was a wake since the last wait, and may return early.
  void wait() { sleep(nullptr); }
  void wait_for(int64_t nanoseconds) {
    timespec timeout{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
    if (nanoseconds > 0) sleep(&timeout);
  }

 private:
  void sleep(const timespec* timeout) {
    syscall(SYS_futex, &is_due_, FUTEX_WAIT_PRIVATE, 0, timeout);
    is_due_.exchange(0);  // reading it orders what the waker wrote before what this thread reads next
  }

  std::atomic<int> is_due_{0};
};

}  // namespace proflens

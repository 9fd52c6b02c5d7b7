// The recorder's background threads, which the program must not notice.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <atomic>

#include "support/shared.h"

namespace proflens {

class SignalsBlocked {
 public:
  SignalsBlocked();
  ~SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;

 private:
  sigset_t before_;
};

// For a thread that inherited that. A fault that is blocked kills the process before any handler can report
// it.
void unblock_faults();

// It never takes one of the program's signals. From Linux 5.9 it also has a table of descriptors to itself,
// so it can open files while the program is at its limit, and the program's numbers stay as they would be.
class OwnThread {
 public:
  bool start(const char* name, void (*run)(void*), void* argument);
  void join();  // returns once the kernel no longer counts the thread

 private:
  static void* enter(void* self);

  pthread_t handle_{};
  std::atomic<long> id_{0};
  const char* name_ = nullptr;
  void (*run_)(void*) = nullptr;
  void* argument_ = nullptr;
};

bool has_own_descriptors();  // of the calling thread

// The threads of the process that are no OwnThread, or 0 without /proc. The first counts even once it has
// ended, and so does one of ours that is just starting or ending.
int count_program_threads();

}  // namespace proflens

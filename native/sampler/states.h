// What a thread was doing at a sample, and how much of that the run's length depends on.
#pragma once

#include <vector>

#include "platform/clock.h"
#include "platform/thread_status.h"

namespace proflens {

// model/rows.py lists the first nine in this order. The reader parts kPython by native samples.
enum class State : uint8_t {
  kPython,
  kNative,
  kGc,
  kGil,
  kLock,
  kIo,
  kSleep,
  kGpu,
  kDescheduled,
  kChild,  // I/O that waits for a child process
  kPoll,   // I/O that waits for whichever comes first; it is stored as kIo
};

inline bool is_running(State state) { return state <= State::kGc; }

// Of a blocked thread. A futex gives kLock: only the interpreter knows which ones are the GIL.
State state_in(const SystemCall& call);

// What could end a blocked thread's wait. model/positions.py lists them in this order.
enum class Wait : uint8_t {
  kNone,        // it is not blocked, or nothing more is known
  kThread,      // only another thread of its process: a private futex, with no timeout
  kProcess,     // the same, for a futex that processes share
  kTimeout,     // any futex with a timeout
  kConnection,  // accept, or a poll of many descriptors
  kRead,
  kWrite,
  kChild,
};

Wait wait_in(const SystemCall& call);

// Tells running from waiting for a core. The kernel calls both "running", and on a shared core the sampler's
// own turn always finds the thread waiting, so this goes by the thread's clocks over the last interval.
class RunQueueAccount {
 public:
  // `delay` is the thread's total, if known. Returns the nanoseconds of `elapsed` that it had no core.
  int64_t waited(int64_t elapsed, int64_t cpu_time, std::optional<int64_t> delay, bool was_running);
  // For a thread whose CPU time lags. Its waits are charged late, but in full.
  int64_t waited_by_delay(int64_t elapsed, std::optional<int64_t> delay);

 private:
  std::optional<int64_t> last_delay_;
  int64_t unclaimed_ = 0;  // negative while a wait that was already charged is still going on
};

struct Activity {
  State state;
  bool is_main;  // it began the recording
  bool is_daemon;
  bool in_user_code;
  double critical = 0;
};

// Sets `critical`, for the threads of one process at one moment. `cores_busy` says that threads outside
// Python, such as a library's pool, were computing.
void weigh(std::vector<Activity>& threads, bool cores_busy);

}  // namespace proflens

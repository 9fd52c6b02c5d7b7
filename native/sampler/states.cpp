#include "sampler/states.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <algorithm>

namespace proflens {

State state_in(const SystemCall& call) {
  switch (call.number) {
    case SYS_futex:
    case SYS_flock:
    case SYS_fcntl:
    case SYS_semop:
    case SYS_semtimedop: return State::kLock;
    case SYS_nanosleep:
    case SYS_clock_nanosleep:
    case SYS_restart_syscall:
    case SYS_rt_sigsuspend:
    case SYS_rt_sigtimedwait: return State::kSleep;
    case SYS_wait4:
    case SYS_waitid: return State::kChild;
#ifdef SYS_select
    case SYS_pause: return State::kSleep;
    case SYS_select:
#endif
    case SYS_pselect6: return call.arguments[0] ? State::kPoll : State::kSleep;
#ifdef SYS_poll
    case SYS_epoll_wait: return State::kPoll;
    case SYS_poll:
#endif
    // A socket with a timeout polls its one descriptor, which is plain reading.
    case SYS_ppoll:
      return call.arguments[1] > 1 ? State::kPoll : call.arguments[1] ? State::kIo : State::kSleep;
    case SYS_epoll_pwait: return State::kPoll;
    default: return State::kIo;
  }
}

Wait wait_in(const SystemCall& call) {
  switch (call.number) {
    case SYS_futex:
      if (call.arguments[3]) return Wait::kTimeout;
      return call.arguments[1] & FUTEX_PRIVATE_FLAG ? Wait::kThread : Wait::kProcess;
    case SYS_accept:
    case SYS_accept4: return Wait::kConnection;
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg: return Wait::kRead;
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg: return Wait::kWrite;
  }
  State state = state_in(call);
  return state == State::kPoll ? Wait::kConnection : state == State::kChild ? Wait::kChild : Wait::kNone;
}

int64_t RunQueueAccount::waited_by_delay(int64_t elapsed, std::optional<int64_t> delay) {
  constexpr int64_t kMostUnclaimed = 200'000'000;
  if (last_delay_ && delay)
    unclaimed_ = std::min(unclaimed_ + *delay - *last_delay_, kMostUnclaimed + elapsed);
  last_delay_ = delay;
  int64_t claimed = std::clamp<int64_t>(unclaimed_, 0, elapsed);
  unclaimed_ -= claimed;
  return claimed;
}

int64_t RunQueueAccount::waited(int64_t elapsed, int64_t cpu_time, std::optional<int64_t> delay,
                                bool was_running) {
  constexpr int64_t kMostUnclaimed = 20'000'000;  // waits that fell between two blocked samples
  int64_t off_core = std::max<int64_t>(elapsed - cpu_time, 0);
  if (!delay) return was_running ? off_core : 0;
  if (last_delay_ && *delay != *last_delay_)
    unclaimed_ = std::max<int64_t>(unclaimed_ + *delay - *last_delay_, 0);
  last_delay_ = delay;
  int64_t claimed = cpu_time == 0 ? elapsed : std::clamp<int64_t>(unclaimed_, 0, off_core);
  unclaimed_ = std::min(unclaimed_ - claimed, kMostUnclaimed);
  return claimed;
}

// Work always counts, and so does a main thread that sleeps or reads. One that waits for other threads
// passes its time on to them: to those that work, else to those that sleep or read.
void weigh(std::vector<Activity>& threads, bool cores_busy) {
  Activity* main = nullptr;
  bool any_works = false;
  for (Activity& thread : threads) {
    thread.critical = is_running(thread.state) || thread.state == State::kGpu;
    if (thread.is_main) main = &thread;
    any_works |= thread.critical || thread.state == State::kGil;
  }
  State waits = main ? main->state : State::kLock;
  if (waits == State::kIo || waits == State::kSleep || waits == State::kChild)
    return void(main->critical = 1);
  if (any_works) return;
  if (main && (waits == State::kPoll || cores_busy)) return void(main->critical = 1);

  auto holds_up = [](const Activity& thread) { return thread.in_user_code && thread.state != State::kLock; };
  auto is_awaited = [&](const Activity& thread) { return holds_up(thread) && !thread.is_daemon; };
  bool any_awaited = std::any_of(threads.begin(), threads.end(), is_awaited);
  // Nothing says whether a daemon thread is a worker or a heartbeat, so it shares with the main thread.
  auto shares = [&](const Activity& thread) {
    return any_awaited ? is_awaited(thread) : holds_up(thread) || thread.is_main;
  };
  double share = 1.0 / std::max<ptrdiff_t>(std::count_if(threads.begin(), threads.end(), shares), 1);
  for (Activity& thread : threads) thread.critical = shares(thread) ? share : 0;
}

}  // namespace proflens

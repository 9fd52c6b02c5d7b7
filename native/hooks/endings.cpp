#include "hooks/endings.h"

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <iterator>

#include "hooks/children.h"
#include "log/log_thread.h"
#include "platform/patcher.h"
#include "sampler/cpu_signal.h"

namespace proflens {
namespace {

constexpr int kRequests[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE, SIGXCPU};
constexpr int kCrashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
constexpr int kMostPostponements = 100;

struct {
  void (*exit)(int);
  int (*execv)(const char*, char* const*);
  int (*execve)(const char*, char* const*, char* const*);
  int (*sigaction)(int, const struct sigaction*, struct sigaction*);
  sighandler_t (*signal)(int, sighandler_t);
} real;

// A vfork child shares these with its parent, and so must leave them alone.
std::atomic<pid_t> hooked_process{0}, guarded_process{0}, dying_process{0};
std::atomic<Ending> fatal_signal{Ending{}};
std::atomic<int> postponements{0};
void (*exit_listener)(int, const void*) = nullptr;

struct sigaction programs_action;     // for SIGTERM, while one of our two handlers stands in front of it
std::atomic<pid_t> asked_to_stop{0};  // the process, once that has run

template <size_t kCount>
bool is_among(const int (&signals)[kCount], int number) {
  return std::find(signals, signals + kCount, number) != signals + kCount;
}

bool is_guarded(int number) {
  return guarded_process == getpid() && (is_among(kRequests, number) || is_among(kCrashes, number));
}

// Inside a handler the signal is blocked, so it strikes on return, and a core shows the original fault.
void die_of(int number) {
  struct sigaction by_default{};
  real.sigaction(number, &by_default, nullptr);
  raise(number);
}

// Lets the interrupted code release its locks: a timer sends the signal again in a millisecond.
bool postpone(int number) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = number;
  event.sigev_value.sival_ptr = &postponements;
  itimerspec soon{{}, {0, 1'000'000}};
  int timer;
  return ++postponements <= kMostPostponements &&
         syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 &&
         syscall(SYS_timer_settime, timer, 0, &soon, nullptr) == 0;
}

void die_after(Ending ending) {
  int number = ending.number, saved_errno = errno;
  if (guarded_process != getpid()) return die_of(number);
  if (dying_process.exchange(getpid()) != getpid()) fatal_signal = ending, postponements = 0;
  bool is_written = log_thread.write_ending(fatal_signal);
  if (is_written || is_among(kCrashes, number) || !postpone(number)) die_of(number);
  errno = saved_errno;
}

void on_fatal_signal(int number) { die_after({Ending::kSignal, uint8_t(number)}); }

// A server that has handled SIGTERM, and cleaned up, often raises it again to end with that status.
void on_second_termination(int number, siginfo_t* info, void*) {
  die_after({info->si_pid == getpid() ? Ending::kShutdown : Ending::kSignal, uint8_t(number)});
}

void on_termination(int number) {
  asked_to_stop = getpid();
  programs_action.sa_handler(number);
}

// Such a handler may call _exit, as torch's does in a loader's worker. If the signal has interrupted us
// under a lock, no last checkpoint could be written then, so the handler runs a moment later.
void on_termination_with_info(int number, siginfo_t* info, void* context) {
  static siginfo_t original;
  int saved_errno = errno;
  if (info->si_code == SI_TIMER && info->si_value.sival_ptr == &postponements) {
    syscall(SYS_timer_delete, info->si_timerid);
  } else {
    original = *info, postponements = 0;
  }
  bool may_wait = original.si_pid != getpid() && !(programs_action.sa_flags & SA_RESETHAND);
  bool is_postponed = may_wait && log_thread.logs_stay_locked() && postpone(number);
  errno = saved_errno;
  if (is_postponed) return;
  asked_to_stop = getpid();
  siginfo_t as_sent = original;
  programs_action.sa_sigaction(number, &as_sent, context);
}

// What the program has set, given what the kernel has.
struct sigaction as_program_sees(const struct sigaction& action) {
  if (action.sa_handler == on_fatal_signal || action.sa_sigaction == on_second_termination) return {};
  if (cpu_signal::is_ours(action)) return {};
  bool is_wrapped = action.sa_handler == on_termination || action.sa_sigaction == on_termination_with_info;
  return is_wrapped ? programs_action : action;
}

void guard(int number) {
  struct sigaction action{};
  if (real.sigaction(number, nullptr, &action) != 0) return;
  if (action.sa_handler == SIG_DFL) {
    action.sa_handler = on_fatal_signal;
    action.sa_flags = SA_RESTART | SA_ONSTACK;
    sigfillset(&action.sa_mask);
    if (number == SIGTERM && asked_to_stop == getpid()) {
      action.sa_sigaction = on_second_termination;
      action.sa_flags |= SA_SIGINFO;
    }
  } else {
    bool is_programs = as_program_sees(action).sa_handler == action.sa_handler;
    if (number != SIGTERM || action.sa_handler == SIG_IGN || !is_programs) return;
    programs_action = action;
    action.sa_handler = on_termination;
    if (action.sa_flags & SA_SIGINFO) action.sa_sigaction = on_termination_with_info;
  }
  real.sigaction(number, &action, nullptr);
}

int on_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  if (action) cpu_signal::give_up_if(number);
  int result = real.sigaction(number, action, old);
  if (result == 0 && old) *old = as_program_sees(*old);
  if (result == 0 && action && is_guarded(number)) guard(number);
  return result;
}

sighandler_t on_signal(int number, sighandler_t handler) {
  cpu_signal::give_up_if(number);
  struct sigaction old{};
  old.sa_handler = real.signal(number, handler);
  old = as_program_sees(old);
  if (old.sa_handler != SIG_ERR && is_guarded(number)) guard(number);
  return old.sa_handler;
}

void end_by(Ending ending) {
  if (hooked_process != getpid()) return;
  bool signal_is_due = dying_process == getpid();
  log_thread.write_ending(signal_is_due ? fatal_signal.load() : ending);
  if (signal_is_due) die_of(fatal_signal.load().number);
}

void on_immediate_exit(int status) {
  if (hooked_process == getpid()) exit_listener(status, __builtin_return_address(0));
  end_by({Ending::kExit, uint8_t(status)});
  real.exit(status);
}

template <typename Exec>
int replacing_process(const char* path, char* const* arguments, char* const* environment, Exec exec) {
  if (access(path, X_OK) != 0) return exec();  // a search of PATH tries many files that are not there
  note_start(getpid(), path, arguments, environment);
  if (hooked_process != getpid()) return exec();
  end_by({Ending::kExec});
  int result = exec(), saved_errno = errno;
  log_thread.write_ending({});
  errno = saved_errno;
  return result;
}

int on_execv(const char* path, char* const* arguments) {
  return replacing_process(path, arguments, environ, [&] { return real.execv(path, arguments); });
}

int on_execve(const char* path, char* const* arguments, char* const* environment) {
  return replacing_process(path, arguments, environment,
                           [&] { return real.execve(path, arguments, environment); });
}

Patch exit_patches[] = {
    make_patch("_exit", on_immediate_exit, real.exit), make_patch("execv", on_execv, real.execv),
    make_patch("execve", on_execve, real.execve),      make_patch("sigaction", on_sigaction, real.sigaction),
    make_patch("signal", on_signal, real.signal),
};

}  // namespace

void hook_exits(void (*before_exit)(int, const void*)) {
  bool first = !std::exchange(exit_listener, before_exit);
  hooked_process = getpid();
  if (!first) return patch_new_libraries();
  add_patches(exit_patches, std::size(exit_patches));
#ifdef __GLIBC__
  on_exit([](int status, void*) { end_by({Ending::kExit, uint8_t(status)}); }, nullptr);
#endif
}

void hook_fatal_signals() {
  // The kernel shields process 1 from signals that it has no handler for.
  if (!real.sigaction || getpid() == 1) return;
  guarded_process = getpid();
  for (int number : kRequests) guard(number);
  for (int number : kCrashes) guard(number);
}

}  // namespace proflens

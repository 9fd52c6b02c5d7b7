#include "hooks/endings.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <climits>
#include <cstring>
#include <iterator>

#include "log/log_file.h"
#include "platform/patcher.h"

namespace proflens {
namespace {

constexpr int kRequests[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGPIPE, SIGXCPU};
constexpr int kCrashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
constexpr int kMostPostponements = 100;

struct {
  void (*exit)(int);
  int (*execv)(const char*, char* const*);
  int (*execve)(const char*, char* const*, char* const*);
  pid_t (*waitpid)(pid_t, int*, int);
  int (*sigaction)(int, const struct sigaction*, struct sigaction*);
  sighandler_t (*signal)(int, sighandler_t);
} real;

// A vfork child shares these with its parent, and so must leave them alone.
std::atomic<pid_t> hooked_process{0}, guarded_process{0}, dying_process{0};
std::atomic<Ending> fatal_signal{Ending{}};
std::atomic<int> postponements{0};
void (*exit_listener)(int, const void*) = nullptr;
char kill_prefixes[PATH_MAX - 32];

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
  itimerspec soon{{}, {0, 1'000'000}};
  int timer;
  return ++postponements <= kMostPostponements &&
         syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer) == 0 &&
         syscall(SYS_timer_settime, timer, 0, &soon, nullptr) == 0;
}

void on_fatal_signal(int number) {
  if (guarded_process != getpid()) return die_of(number);
  int saved_errno = errno;
  if (dying_process.exchange(getpid()) != getpid()) {
    fatal_signal = {Ending::kSignal, uint8_t(number)};
    postponements = 0;
  }
  if (LogFile::write_ending(fatal_signal) || is_among(kCrashes, number) || !postpone(number)) die_of(number);
  errno = saved_errno;
}

bool is_ours(sighandler_t handler) { return handler == on_fatal_signal; }

void guard(int number) {
  struct sigaction action{};
  if (real.sigaction(number, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) return;
  action.sa_handler = on_fatal_signal;
  action.sa_flags = SA_RESTART | SA_ONSTACK;
  sigfillset(&action.sa_mask);
  real.sigaction(number, &action, nullptr);
}

int on_sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  int result = real.sigaction(number, action, old);
  if (result == 0 && old && is_ours(old->sa_handler)) *old = {};
  if (result == 0 && action && is_guarded(number)) guard(number);
  return result;
}

sighandler_t on_signal(int number, sighandler_t handler) {
  sighandler_t old = real.signal(number, handler);
  if (old != SIG_ERR && is_guarded(number)) guard(number);
  return is_ours(old) ? SIG_DFL : old;
}

void end_by(Ending ending) {
  if (hooked_process != getpid()) return;
  bool signal_is_due = dying_process == getpid();
  LogFile::write_ending(signal_is_due ? fatal_signal.load() : ending);
  if (signal_is_due) die_of(fatal_signal.load().number);
}

void on_immediate_exit(int status) {
  if (hooked_process == getpid()) exit_listener(status, __builtin_return_address(0));
  end_by({Ending::kExit, uint8_t(status)});
  real.exit(status);
}

template <typename Exec>
int replacing_process(const char* path, Exec exec) {
  // A search of PATH tries many files that are not there.
  if (hooked_process != getpid() || access(path, X_OK) != 0) return exec();
  end_by({Ending::kExec});
  int result = exec(), saved_errno = errno;
  LogFile::write_ending({});
  errno = saved_errno;
  return result;
}

int on_execv(const char* path, char* const* arguments) {
  return replacing_process(path, [&] { return real.execv(path, arguments); });
}

int on_execve(const char* path, char* const* arguments, char* const* environment) {
  return replacing_process(path, [&] { return real.execve(path, arguments, environment); });
}

void note_kill(const char* prefix, pid_t child) {
  int saved_errno = errno;
  char path[PATH_MAX];
  char* end = stpcpy(path, prefix);
  strcpy(std::to_chars(end, end + 16, child).ptr, ".ended");
  if (int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666); file >= 0) {
    [[maybe_unused]] ssize_t written = write(file, "-9", 2);
    close(file);
  }
  errno = saved_errno;
}

pid_t on_waitpid(pid_t wanted, int* status, int options) {
  pid_t child = real.waitpid(wanted, status, options);
  if (child > 0 && status && WIFSIGNALED(*status) && WTERMSIG(*status) == SIGKILL) {
    for (const char* prefix = kill_prefixes; *prefix; prefix += strlen(prefix) + 1) note_kill(prefix, child);
  }
  return child;
}

Patch exit_patches[] = {
    make_patch("_exit", on_immediate_exit, real.exit),     make_patch("execv", on_execv, real.execv),
    make_patch("execve", on_execve, real.execve),          make_patch("waitpid", on_waitpid, real.waitpid),
    make_patch("sigaction", on_sigaction, real.sigaction), make_patch("signal", on_signal, real.signal),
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

void note_kills_at(std::string_view prefixes) {
  if (prefixes.size() < sizeof kill_prefixes)
    kill_prefixes[prefixes.copy(kill_prefixes, prefixes.size())] = '\0';
}

}  // namespace proflens

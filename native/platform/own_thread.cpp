#include "platform/own_thread.h"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "profile/threads.h"

namespace proflens {
namespace {

constexpr long kCloseRange = 436;  // on every architecture; older headers lack both names
constexpr int kCloseRangeUnshare = 2;

std::atomic<int> own_threads{0};
PROFLENS_THREAD_LOCAL bool own_descriptors;

}  // namespace

SignalsBlocked::SignalsBlocked() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

void unblock_faults() {
  sigset_t faults;
  sigemptyset(&faults);
  for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigaddset(&faults, number);
  pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
}

bool OwnThread::start(const char* name, void (*run)(void*), void* argument) {
  [[maybe_unused]] static int registered = pthread_atfork(nullptr, nullptr, [] { own_threads = 0; });
  name_ = name, run_ = run, argument_ = argument;
  RecursionGuard recursion_guard;
  SignalsBlocked inherited;
  if (pthread_create(&handle_, nullptr, enter, this) != 0) return false;
  ++own_threads;
  return true;
}

void* OwnThread::enter(void* self) {
  auto& thread = *static_cast<OwnThread*>(self);
  RecursionGuard recursion_guard;
  thread.id_ = syscall(SYS_gettid);
  prctl(PR_SET_NAME, thread.name_);
  own_descriptors = syscall(kCloseRange, 0u, ~0u, kCloseRangeUnshare) == 0;
  thread.run_(thread.argument_);
  --own_threads;
  return nullptr;
}

void OwnThread::join() {
  RecursionGuard recursion_guard;
  pthread_join(handle_, nullptr);
  for (int i = 0; i < 10'000 && syscall(SYS_tgkill, getpid(), id_.load(), 0) == 0; ++i) sched_yield();
}

bool has_own_descriptors() { return own_descriptors; }

int count_program_threads() {
  struct stat folder;  // it has a link for each thread, and two of its own
  return stat("/proc/self/task", &folder) == 0 ? int(folder.st_nlink) - 2 - own_threads : 0;
}

}  // namespace proflens

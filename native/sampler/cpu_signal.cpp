#include "sampler/cpu_signal.h"

#include <sys/syscall.h>
#include <sys/utsname.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <new>
#include <utility>

#include "platform/thread_status.h"

namespace proflens::cpu_signal {
namespace {

constexpr int kSignal = SIGURG;
// Nanoseconds of CPU time. The kernel rounds them up to its own tick.
constexpr long kShortPeriod = 3'000'000, kLongPeriod = 11'000'000;

// The handler fills an empty slot, and the sampler empties a full one.
struct Slot {
  std::atomic<int> system_id{0};
  std::atomic<int> timer{-1};
  std::atomic<bool> full{false};
  NativeSample sample;
};

struct {
  Slot slots[128];
  std::atomic<const InterpreterReader*> reader{nullptr};
  std::atomic<pid_t> process{0};  // a vfork child shares all this, but not the timers
  std::atomic<bool> installed{false}, given_up{false};
  long period = kShortPeriod;
  timespec tick{};  // the kernel's
} state;

void on_signal(int, siginfo_t* info, void* context) {
  const InterpreterReader* reader = state.reader;
  size_t index = info->si_value.sival_int;
  if (info->si_code != SI_TIMER || !reader || index >= std::size(state.slots)) return;
  Slot& slot = state.slots[index];
  if (slot.full.load(std::memory_order_acquire)) return;
  int saved_errno = errno;
  const mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#ifdef __x86_64__
  slot.sample.instruction = registers.gregs[REG_RIP];
#else
  slot.sample.instruction = registers.pc;
#endif
  uintptr_t thread = reader->own_thread().address;
  slot.sample.holds_gil = reader->read_gil().holder == thread || reader->is_attached(thread);
  if (reader->read_own_frame(slot.sample.frame)) slot.full.store(true, std::memory_order_release);
  errno = saved_errno;
}

bool is_available() { return state.installed && !state.given_up; }

// Older kernels send the signal from the timer interrupt, perhaps just as the thread is about to block.
bool kernel_is_recent() {
  utsname system;
  int major = 0, minor = 0;
  if (uname(&system) == 0) sscanf(system.release, "%d.%d", &major, &minor);
#ifdef __x86_64__
  return std::pair(major, minor) >= std::pair(5, 10);
#else
  return std::pair(major, minor) >= std::pair(5, 16);
#endif
}

void delete_timer(Slot& slot) {
  if (int timer = slot.timer.exchange(-1); timer >= 0) syscall(SYS_timer_delete, timer);
}

void arm(int timer) {
  itimerspec times{{0, state.period}, {0, 1}};
  syscall(SYS_timer_settime, timer, 0, &times, nullptr);
}

Slot* slot_of(int system_id) {
  for (Slot& slot : state.slots) {
    if (slot.system_id.load(std::memory_order_relaxed) == system_id) return &slot;
  }
  return nullptr;
}

}  // namespace

void start(const InterpreterReader& reader) {
  state.reader = &reader;
  state.process = getpid();
  if (state.installed || state.given_up) return;
  clock_getres(CLOCK_MONOTONIC_COARSE, &state.tick);
  struct sigaction action{};
  sigaction(kSignal, nullptr, &action);
  if (action.sa_handler != SIG_DFL || !kernel_is_recent()) return void(state.given_up = true);
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  sigemptyset(&action.sa_mask);
  state.installed = sigaction(kSignal, &action, nullptr) == 0;
}

void follow(int system_id) {
  Slot* slot = is_available() && !slot_of(system_id) ? slot_of(0) : nullptr;
  if (!slot) return;
  slot->system_id = system_id;
  sigevent event{};
  event.sigev_notify = SIGEV_THREAD_ID;
  event.sigev_signo = kSignal;
  event.sigev_value.sival_int = slot - state.slots;
  event._sigev_un._tid = system_id;
  int timer;
  if (syscall(SYS_timer_create, cpu_clock_of(system_id), &event, &timer) != 0) return;
  slot->timer = timer;
  state.given_up ? delete_timer(*slot) : arm(timer);
}

void slow_down(bool slow) {
  long period = slow ? kLongPeriod : kShortPeriod;
  if (std::exchange(state.period, period) == period) return;
  for (Slot& slot : state.slots) {
    if (int timer = slot.timer; timer >= 0) arm(timer);
  }
}

void forget(int system_id) {
  Slot* slot = system_id ? slot_of(system_id) : nullptr;
  if (!slot) return;
  delete_timer(*slot);
  slot->full = false;
  slot->system_id = 0;
}

bool take(int system_id, NativeSample& sample) {
  Slot* slot = slot_of(system_id);
  if (!slot || !slot->full.load(std::memory_order_acquire)) return false;
  sample = slot->sample;
  sample.weight = std::max(state.period, state.tick.tv_nsec) / 1'000'000;
  slot->full.store(false, std::memory_order_release);
  return true;
}

void check_handler() {
  struct sigaction action;
  if (is_available() && sigaction(kSignal, nullptr, &action) == 0 && !is_ours(action)) give_up_if(kSignal);
}

void stop() {
  for (Slot& slot : state.slots) forget(slot.system_id);
}

bool is_given_up() { return state.given_up; }

void reset_after_fork() {
  for (Slot& slot : state.slots) new (&slot) Slot;
  state.reader = nullptr;
}

void give_up_if(int number) {
  if (number != kSignal || state.process != getpid() || state.given_up.exchange(true)) return;
  for (Slot& slot : state.slots) delete_timer(slot);
  // One of ours may be pending, if this thread blocks the signal. Another sender's is put back.
  uint64_t only = uint64_t{1} << (kSignal - 1);
  siginfo_t info;
  timespec at_once{};
  int saved_errno = errno;
  if (syscall(SYS_rt_sigtimedwait, &only, &info, &at_once, sizeof only) == kSignal &&
      info.si_code != SI_TIMER)
    syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), kSignal, &info);
  errno = saved_errno;
}

void give_up_if(const sigset_t* numbers) {
  if (numbers && sigismember(numbers, kSignal) == 1) give_up_if(kSignal);
}

bool is_ours(const struct sigaction& action) { return action.sa_sigaction == on_signal; }

}  // namespace proflens::cpu_signal

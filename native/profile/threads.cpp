#include "profile/threads.h"

#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>
#include <string_view>

#include "profile/operator_profile.h"

namespace proflens {

PROFLENS_THREAD_LOCAL ThreadLocals locals;
Host host;

namespace {

SpinLock claiming;  // held to change the next two
Shared<Thread*> all_threads;
uint64_t last_serial = 0;

void give_up(void* thread) {
  locals.thread = nullptr;
  static_cast<Thread*>(thread)->alive.store(false, std::memory_order_release);
}

pthread_key_t make_exit_key() {
  pthread_key_t key;
  pthread_key_create(&key, give_up);
  return key;
}

}  // namespace

Thread& claim_thread() {
  static pthread_key_t exit_key = make_exit_key();
  RecursionGuard recursion_guard;
  std::lock_guard guard(claiming);
  Thread* thread = all_threads;
  while (thread && thread->alive.load(std::memory_order_acquire)) thread = thread->next;
  if (!thread) {
    thread = new Thread;
    thread->next = all_threads;
    all_threads = thread;
  }
  thread->alive.store(true, std::memory_order_relaxed);
  thread->serial = ++last_serial;
  thread->system_id = this_system_id();
  for (ThreadCounters& share : thread->counters) share.epoch = 0;
  for (Thread::Operators& known : thread->operators) {
    // Kernels are matched to spans by these ids. Without spans, the totals can go on with the new thread.
    if (!known.own) continue;
    if (known.own->spans.size() || known.profile->spans_left > 0)
      known = {};
    else
      known.own->system_id = this_system_id(), known.own->posix_id = int64_t(pthread_self());
  }
  pthread_setspecific(exit_key, thread);
  return *(locals.thread = thread);
}

bool waits_for_gpu(int system_id) {
  for (const Thread* thread = all_threads; thread; thread = thread->next) {
    if (thread->waits_for_gpu && thread->system_id == system_id) return true;
  }
  return false;
}

bool on_autograd_thread() {
  static PROFLENS_THREAD_LOCAL char name[16];
  if (!*name) prctl(PR_GET_NAME, name);
  return std::string_view(name).substr(0, 11) == "pt_autograd";
}

void reset_threads_after_fork() {
  claiming.unlock();
  locals.system_id = 0;
  if (locals.thread) locals.thread->system_id = this_system_id();
}

int this_system_id() { return locals.system_id ? locals.system_id : locals.system_id = syscall(SYS_gettid); }

}  // namespace proflens

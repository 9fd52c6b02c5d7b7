#include "profile/threads.h"

#include <pthread.h>

namespace proflens {

PROFLENS_THREAD_LOCAL ThreadLocals locals;
Host host;

namespace {

// Both change only under the GIL.
Thread* all_threads = nullptr;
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
  Thread* thread = all_threads;
  while (thread && thread->alive.load(std::memory_order_acquire)) thread = thread->next;
  if (!thread) {
    thread = new Thread;
    thread->next = all_threads;
    all_threads = thread;
  }
  thread->alive.store(true, std::memory_order_relaxed);
  thread->serial = ++last_serial;
  for (ThreadCounters& share : thread->counters) share.epoch = 0;
  pthread_setspecific(exit_key, thread);
  return *(locals.thread = thread);
}

}  // namespace proflens

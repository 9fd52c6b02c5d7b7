#include "memory/small_batch.h"

#include <pthread.h>

#include <cerrno>

#include "profile/collector.h"

namespace proflens {

PROFLENS_THREAD_LOCAL SmallBatch small_batch;

namespace {

// What ended threads had not reported. Left out, a thread for each request would look like a leak.
std::atomic<int64_t> left_behind{0};

}  // namespace

void SmallBatch::hand_over(void*) {
  small_batch.thread_has_ended_ = true;
  small_batch.limit_ = 0;
  small_batch.report();
}

void SmallBatch::report() {
  if (thread_has_ended_) return void(left_behind += std::exchange(change_, 0));
  RecursionGuard recursion_guard;
  int saved_errno = errno;
  if (!limit_) {
    static pthread_key_t key;
    static bool has_key = pthread_key_create(&key, hand_over) == 0;
    if (has_key) pthread_setspecific(key, this);
    limit_ = kLargeSize;
  } else {
    int64_t change = change_, allocated = std::exchange(allocated_, 0);
    int64_t of_others = left_behind.exchange(0);
    each_accountant(collector.samples_small, [&](Accountant& accountant) {
      if (of_others) accountant.tracker.count(of_others, 0);
      if (change || allocated) accountant.count_batch(change, allocated);
    });
    change_ = 0;  // only now, since the inspector counts it before the tracker has heard
  }
  errno = saved_errno;
}

}  // namespace proflens

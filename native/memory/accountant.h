// Finds the line and call that an allocation belongs to, charges them, and hands the block to the tracker.
//
// Under tracing, the thread's tracer knows where it is. Under sampling, its stack is read at each event.
// Any thread may call in, with or without the GIL, and even just after the recording has stopped.
#pragma once

#include "memory/allocation_tracker.h"
#include "profile/threads.h"

namespace proflens {

class Recording;

class Accountant {
 public:
  // Threads that run no Python code, such as OpenMP's, are charged to the calling thread.
  void open(Recording& recording);
  void stop();
  bool is_owner(const ThreadCounters& counters) const { return &counters == owner_; }

  // Every small block, under tracing.
  PROFLENS_INLINE void count(int64_t change) { tracker.count(change, charge_line(change)); }
  PROFLENS_INLINE void count_under_gil(int64_t change) {
    tracker.count_under_gil(change, charge_line(change));
  }
  // Many at once, under sampling.
  void count_batch(int64_t change, int64_t allocated);
  // Under tracing, only for the resident size: the objects in it are counted one by one.
  void count_arena(const void* arena, int64_t change);
  // Under tracing, the live blocks below kLargeSize. Under sampling they are charged as they are reported.
  std::optional<int64_t> small_heap();
  int64_t arena_refills() const { return arena_refills_; }  // how often they grew again after shrinking

  // `reused` is the part that a resized block had before, which is not allocated anew.
  void add(const void* address, int64_t size, int64_t reused = 0);
  void count_as_reused(int64_t size);
  // False if it is not listed. Such a block is older than the recording, and `older_size` is charged.
  bool remove(const void* address, int64_t older_size = 0);
  void map(uintptr_t start, size_t size);
  bool unmap(uintptr_t start, size_t size);  // false if nothing there was counted

  // An event of a GPU's allocator, which knows its own totals. A null address only moves them; `churn` is
  // what a poller knows was also allocated and freed again. With `for_owner`, this thread works for the
  // owner's running line even while it runs Python code, as autograd's threads do.
  void report(int gpu, const void* address, int64_t change, int64_t level, int64_t reserved,
              int64_t churn = 0, bool for_owner = false);
  void fail(int gpu, int64_t size, bool for_owner = false);  // a request was refused; -1 is the CPU

  // Lets the inspector look before a large block comes (a positive change) or goes.
  void announce(int gpu, int64_t change);

  AllocationTracker tracker;

 private:
  class Event;

  inline int slot() const;

  // Null unless the calling thread is inside a traced line or call.
  PROFLENS_INLINE ThreadCounters* traced_counters() const {
    ThreadCounters* own = locals.thread ? &locals.thread->counters[slot()] : nullptr;
    return own && own->epoch == epoch_ && (own->line | own->node) ? own : nullptr;
  }

  PROFLENS_INLINE void note_release(int device, int64_t change) const {
    ThreadCounters* own = locals.thread ? &locals.thread->counters[slot()] : nullptr;
    if (own && own->epoch == epoch_) own->note_release(device, change);
  }

  PROFLENS_INLINE uint32_t charge_line(int64_t change) {
    if (change < 0) note_release(kCpu, change);
    ThreadCounters* own = traced_counters();
    if (PROFLENS_UNLIKELY(!own)) return charge_helper(change);
    own->accounts[kCpu].add(change);
    if (change > 0) own->overhead += allocation_cost_;
    return own->line;
  }

  void count_resident(Event& event, const void* address, int64_t change);
  uint32_t charge_helper(int64_t change);
  void charge_owner(int device, int64_t change, int64_t allocated);

  Shared<uint32_t> epoch_;
  Shared<Ticks> allocation_cost_;
  Shared<ThreadCounters*> owner_;
  Shared<bool> sampled_;
  Shared<bool> arenas_shrank_;
  Shared<int64_t> arena_refills_;
  std::atomic<int64_t> small_listed_{0};
};

}  // namespace proflens

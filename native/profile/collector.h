// The one object through which a process's allocator hooks, wrappers and sampler reach its recordings.
//
// Recordings can nest, and each has totals of its own: a minimum, a rise or the blocks at a peak cannot be
// had by subtracting two snapshots, and each recording may choose different code. Hooks run on any thread
// and take no lock for small blocks, so what they touch lives here, in slots that are never freed.
#pragma once

#include <cerrno>
#include <mutex>

#include "memory/accountant.h"
#include "profile/native_calls.h"
#include "sampler/sampler.h"

namespace proflens {

class Recording;

// A set of slots that hooks read without a lock.
class SlotSet {
 public:
  explicit operator bool() const { return bits_.load(std::memory_order_relaxed); }
  void put(int slot, bool in) { in ? bits_ |= 1u << slot : bits_ &= ~(1u << slot); }

  template <typename Visit>
  PROFLENS_INLINE void each(Visit visit) const {
    unsigned bits = bits_.load(std::memory_order_acquire);
    // With the usual, single recording, every address in an inlined visit is a constant.
    PROFLENS_LIKELY(bits == 1) ? void(visit(0)) : each_of(bits, visit);
  }

 private:
  template <typename Visit>
  static __attribute__((noinline)) void each_of(unsigned bits, Visit visit) {
    for (; bits; bits &= bits - 1) visit(__builtin_ctz(bits));
  }

  std::atomic<unsigned> bits_{0};
};

struct Collector {
  struct Slot {
    Recording* recording = nullptr;  // while it runs; guarded by `lock`
    bool taken = false;              // until it is destroyed
    Accountant accountant;
    NativeCalls native_calls;
    Shared<const OperatorProfile*> operators;
  };

  int take_slot();  // -1 if none is free
  // Another thread may have been changing anything here at the fork, so the child takes none of it.
  void reset_after_fork();

  // Needs `lock`.
  template <typename Visit>
  void each_recording(Visit visit) {
    for (Slot& slot : slots) {
      if (slot.recording) visit(*slot.recording);
    }
  }

  // Guards stacks, samples, and the events of large blocks. Its holder never waits for the GIL.
  std::mutex lock;
  int holders_errno = 0;
  SlotSet counts_cpu, counts_gpu;
  SlotSet traces_small, samples_small;  // the two ways in which `counts_cpu` takes small blocks
  SlotSet wraps[kFamilies];
  SlotSet sees_operators;
  Slot slots[kMaxRecordings];
};

extern Collector collector;
// Apart from it only because it must never be destroyed: its thread may run while the process exits.
extern Sampler& sampler;

// Takes the collector's lock. What its holder allocates must not come back to the hooks, and what fails for
// it must not show in the program's errno.
class CollectorLock {
 public:
  CollectorLock() { collector.lock.lock(), collector.holders_errno = errno; }
  ~CollectorLock() { errno = collector.holders_errno, collector.lock.unlock(); }

 private:
  RecursionGuard recursion_guard_;
};

template <typename Visit>
PROFLENS_INLINE void each_accountant(const SlotSet& slots, Visit visit) {
  slots.each([&](int slot) __attribute__((always_inline)) { visit(collector.slots[slot].accountant); });
}

PROFLENS_INLINE int Accountant::slot() const {
  auto distance = reinterpret_cast<const char*>(this) - reinterpret_cast<const char*>(collector.slots);
  return size_t(distance) / sizeof(Collector::Slot);
}

PROFLENS_INLINE bool is_wanted(Family family) { return collector.wraps[int(family)] && !locals.untracked; }

}  // namespace proflens

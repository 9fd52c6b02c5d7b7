// Small pieces for state that the checkpoint thread reads while the program changes it.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <type_traits>

#define PROFLENS_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PROFLENS_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PROFLENS_INLINE inline __attribute__((always_inline))

// The default model may call malloc on a thread's first access, which an allocator hook must not do.
#ifdef __GLIBC__
#define PROFLENS_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#else
#define PROFLENS_THREAD_LOCAL __thread
#endif

namespace proflens {

// On x86-64, other cores see a thread's stores in order, and its loads happen in order. aarch64 must be
// asked.
#ifdef __x86_64__
PROFLENS_INLINE void order_stores() {}
PROFLENS_INLINE void order_loads() {}
#else
PROFLENS_INLINE void order_stores() { std::atomic_thread_fence(std::memory_order_release); }
PROFLENS_INLINE void order_loads() { std::atomic_thread_fence(std::memory_order_acquire); }
#endif

// A value with one writer at a time and any number of readers. It costs what a plain variable does.
// Unless it is a pointer, seeing it says nothing of what else its writer has stored.
template <typename T>
class Shared {
 public:
  constexpr Shared(T value = T()) : value_(value) {}
  Shared(const Shared& other) : value_(other.get()) {}
  Shared& operator=(const Shared& other) { return *this = other.get(); }
  Shared& operator=(T value) {
    value_.store(value, kStore);
    return *this;
  }

  T get() const { return value_.load(kLoad); }
  operator T() const { return get(); }
  T operator->() const { return get(); }
  void operator+=(T change) { *this = get() + change; }
  void operator-=(T change) { *this = get() - change; }
  void raise(T value) {
    if (value > get()) *this = value;
  }
  void lower(T value) {
    if (value < get()) *this = value;
  }

 private:
  // Whoever sees a pointer must also see what it points to.
  static constexpr auto kStore = std::is_pointer_v<T> ? std::memory_order_release : std::memory_order_relaxed;
  static constexpr auto kLoad = std::is_pointer_v<T> ? std::memory_order_acquire : std::memory_order_relaxed;

  std::atomic<T> value_;
};

// Raises a maximum that many threads write. Returns whether it rose.
inline bool raise_maximum(std::atomic<int64_t>& maximum, int64_t value) {
  int64_t seen = maximum.load(std::memory_order_relaxed);
  while (value > seen) {
    if (maximum.compare_exchange_weak(seen, value, std::memory_order_relaxed)) return true;
  }
  return false;
}

class SpinLock {
 public:
  void lock() {
    for (int tries = 0; held_.exchange(true, std::memory_order_acquire); ++tries) {
      if (tries > 64) sched_yield();
    }
  }
  bool try_lock() { return !held_.exchange(true, std::memory_order_acquire); }
  bool is_held() const { return held_.load(std::memory_order_relaxed); }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

}  // namespace proflens

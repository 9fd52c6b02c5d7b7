#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "support/shared.h"

namespace proflens {

// An append-only array whose items never move. One thread appends while another may read.
template <typename T, size_t kChunk = 256>
class Arena {
 public:
  size_t size() const { return size_.load(std::memory_order_acquire); }

  // `fill` completes the item before readers can see it.
  template <typename Fill>
  PROFLENS_INLINE T& append(Fill fill) {
    size_t index = size_.load(std::memory_order_relaxed);
    if (PROFLENS_UNLIKELY(index % kChunk == 0)) add_chunk();
    T& item = (*this)[index];
    fill(item);
    size_.store(index + 1, std::memory_order_release);
    return item;
  }

  // For the appending thread only.
  T& operator[](size_t index) { return chunks_[index / kChunk][index % kChunk]; }

  // Calls visit(items, count) on each contiguous run of [begin, end).
  template <typename Visit>
  void each_run(size_t begin, size_t end, Visit visit) const {
    while (begin < end) {
      size_t count = std::min(end - begin, kChunk - begin % kChunk);
      visit(chunk(begin / kChunk) + begin % kChunk, count);
      begin += count;
    }
  }

  template <typename Visit>
  void each(size_t begin, size_t end, Visit visit) const {
    each_run(begin, end, [&](const T* items, size_t count) {
      for (size_t i = 0; i < count; ++i) visit(items[i]);
    });
  }

 private:
  void add_chunk() {
    std::unique_ptr<T[]> chunk(new T[kChunk]);
    std::lock_guard guard(lock_);
    chunks_.push_back(std::move(chunk));
  }

  const T* chunk(size_t index) const {
    std::lock_guard guard(lock_);
    return chunks_[index].get();
  }

  mutable SpinLock lock_;
  std::vector<std::unique_ptr<T[]>> chunks_;
  std::atomic<size_t> size_{0};
};

}  // namespace proflens

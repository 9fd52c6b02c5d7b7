#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "support/shared.h"

namespace proflens {

// An append-only array whose items never move. One thread appends at a time, while any may read.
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
    order_stores();  // the item's id or address may now be passed on by a plain store
    return item;
  }

  T& operator[](size_t index) const { return directory_.get()[index / kChunk][index % kChunk]; }

  // Calls visit(items, count) on each contiguous run of [begin, end).
  template <typename Visit>
  void each_run(size_t begin, size_t end, Visit visit) const {
    while (begin < end) {
      size_t count = std::min(end - begin, kChunk - begin % kChunk);
      visit(static_cast<const T*>(&(*this)[begin]), count);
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
  // A full directory is copied, and kept for the readers that are still in it.
  void add_chunk() {
    size_t count = chunks_.size();
    if ((count & (count - 1)) == 0) {
      directories_.emplace_back(new T*[std::max<size_t>(2 * count, 1)]);
      std::copy_n(directory_.get(), count, directories_.back().get());
      directory_ = directories_.back().get();
    }
    directory_.get()[count] = chunks_.emplace_back(new T[kChunk]).get();
  }

  Shared<T**> directory_;
  std::vector<std::unique_ptr<T*[]>> directories_;
  std::vector<std::unique_ptr<T[]>> chunks_;
  std::atomic<size_t> size_{0};
};

}  // namespace proflens

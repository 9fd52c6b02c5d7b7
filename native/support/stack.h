#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "support/shared.h"

namespace proflens {

// A stack whose popped items stay constructed, so that pushing reuses their buffers.
template <typename Item>
class Stack {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  bool is_full() const { return size_ == capacity_; }  // so that a push would allocate
  Item* top() const { return top_; }                   // null when empty
  Item& operator[](size_t index) { return items_[index]; }

  // The item holds what it held when it was last popped. `structure` keeps readers out while items move.
  PROFLENS_INLINE Item& push(std::mutex& structure) {
    size_t size = size_;
    if (PROFLENS_UNLIKELY(size == capacity_)) grow(structure);
    size_ = size + 1;
    return *(top_ = &items_[size]);
  }

  PROFLENS_INLINE void pop() {
    size_ -= 1;
    top_ = size_ ? top_ - 1 : nullptr;
  }

  void remove(size_t index) {
    std::rotate(items_.begin() + index, items_.begin() + index + 1, items_.begin() + size());
    pop();
  }

 private:
  void grow(std::mutex& structure) {
    std::lock_guard guard(structure);
    items_.resize(capacity_ = std::max<size_t>(8, 2 * capacity_));
  }

  std::vector<Item> items_;
  Item* top_ = nullptr;
  Shared<size_t> size_;
  size_t capacity_ = 0;
};

}  // namespace proflens

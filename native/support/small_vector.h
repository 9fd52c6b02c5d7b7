#pragma once

#include <vector>

#include "support/shared.h"

namespace proflens {

// A vector that nearly always holds one item, and so keeps its first in place: no allocation, and no
// pointer to follow into a cold cache line.
template <typename Item>
class SmallVector {
 public:
  bool empty() const { return !has_first_; }
  size_t size() const { return has_first_ + others_.size(); }
  PROFLENS_INLINE Item& operator[](size_t index) { return index ? others_[index - 1] : first_; }
  PROFLENS_INLINE const Item& operator[](size_t index) const { return index ? others_[index - 1] : first_; }
  PROFLENS_INLINE bool has(size_t index) const { return index ? index <= others_.size() : has_first_; }

  void resize(size_t size) {
    if (!has_first_) first_ = Item();
    has_first_ = size;
    others_.resize(size - has_first_);
  }
  void clear() { resize(0); }

 private:
  Item first_{};
  bool has_first_ = false;
  std::vector<Item> others_;
};

}  // namespace proflens

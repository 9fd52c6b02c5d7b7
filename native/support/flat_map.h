#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace proflens {

// An open-addressing map from non-zero integers. It does not allocate per entry, as the standard one does.
template <typename Value>
class FlatMap {
 public:
  size_t size() const { return size_; }

  Value* find(uint64_t key) {
    if (size_ == 0) return nullptr;
    Slot& slot = slots_[position(key)];
    return slot.key ? &slot.value : nullptr;
  }

  Value& operator[](uint64_t key) {
    if (size_ * 2 >= slots_.size()) grow();
    Slot& slot = slots_[position(key)];
    if (!slot.key) ++size_;
    slot.key = key;
    return slot.value;
  }

  // Removes the entry and moves its value out. False if there is none.
  bool take(uint64_t key, Value& value) {
    if (size_ == 0) return false;
    size_t hole = position(key), mask = slots_.size() - 1;
    if (!slots_[hole].key) return false;
    value = std::move(slots_[hole].value);
    // Later entries move back over the hole, so that lookups need no tombstones.
    for (size_t next = (hole + 1) & mask; slots_[next].key; next = (next + 1) & mask) {
      if (((next - home(slots_[next].key)) & mask) >= ((next - hole) & mask)) {
        slots_[hole] = std::move(slots_[next]);
        hole = next;
      }
    }
    slots_[hole] = Slot();
    --size_;
    return true;
  }

  template <typename Visit>
  void each(Visit visit) {
    for (Slot& slot : slots_) {
      if (slot.key) visit(slot.key, slot.value);
    }
  }

 private:
  struct Slot {
    uint64_t key = 0;
    Value value{};
  };

  size_t home(uint64_t key) const { return (key * 0x9e3779b97f4a7c15u) >> shift_; }

  size_t position(uint64_t key) const {
    size_t index = home(key);
    while (slots_[index].key && slots_[index].key != key) index = (index + 1) & (slots_.size() - 1);
    return index;
  }

  void grow() {
    std::vector<Slot> old(size_t{1} << (64 - --shift_));
    old.swap(slots_);
    for (Slot& slot : old) {
      if (slot.key) slots_[position(slot.key)] = std::move(slot);
    }
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
  int shift_ = 61;
};

}  // namespace proflens

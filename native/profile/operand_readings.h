// Now and then, how far a thread's loops have come and what its line works on. It needs the collector's lock.
//
// When the readings are full, every other one of each thread goes, and later ones are taken half as often.
#pragma once

#include "profile/thread_stack.h"

namespace proflens {

class OperandReadings {
 public:
  struct Item {
    uint32_t line;
    uint8_t frame;  // counts the frames that were read, from the outermost
    uint16_t type;  // from 1 in `types`; 0 for an iterator
    uint32_t address;
    std::optional<int64_t> amount;
  };

  struct Reading {
    int system_id;
    int64_t cpu_time;  // of that thread, in nanoseconds
    uint32_t line;     // the innermost of the user's
    std::vector<Item> items;
  };

  static constexpr size_t kMostReadings = 384;

  explicit OperandReadings(Ticks interval) : interval_(interval) {}

  Ticks interval() const { return interval_; }
  // `frames` are those that `stack` has just moved to.
  void take(InterpreterReader& reader, const ThreadStack& stack, const PythonStack& frames, int system_id,
            int64_t cpu_time);

  std::vector<Reading> readings;
  Arena<Text, 16> types;

 private:
  uint16_t type_id(const Text& name);
  void thin_out();

  Ticks interval_;
};

}  // namespace proflens

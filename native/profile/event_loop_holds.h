// What kept asyncio's event loop from its other tasks. It needs the collector's lock.
#pragma once

#include <vector>

#include "sampler/states.h"
#include "support/flat_map.h"

namespace proflens {

// The callback that one thread's loop is running.
struct Callback {
  uintptr_t handle = 0;  // 0 between callbacks. The next handle is made while this one lives, so they differ.
  Ticks age = 0;

  void move_to(uintptr_t running) {
    if (std::exchange(handle, running) != running) age = 0;
  }
};

class EventLoopHolds {
 public:
  struct Row {
    uint32_t stack;
    State state;
    Ticks time;            // blocked; or running, in a callback that had already run for long
    Ticks longest;         // the greatest age of a callback here
    uint32_t other_tasks;  // the most
  };

  explicit EventLoopHolds(Ticks long_callback) : long_callback_(long_callback) {}

  // `time` leaves out any wait for a core.
  void add(Callback& callback, uint32_t stack, State state, Ticks time) {
    if (!callback.handle || !time) return;
    bool is_late = callback.age >= long_callback_;
    callback.age += time;
    if (tasks < 2 || (!is_late && is_running(state))) return;
    uint32_t& position = positions_[uint64_t(stack) << 4 | int(state)];
    if (!position) rows.push_back({stack, state}), position = rows.size();
    Row& row = rows[position - 1];
    row.time += time;
    row.longest = std::max(row.longest, callback.age);
    row.other_tasks = std::max<uint32_t>(row.other_tasks, tasks - 1);
  }

  size_t tasks = 0;  // unfinished ones, as last counted
  std::vector<Row> rows;

 private:
  const Ticks long_callback_;
  FlatMap<uint32_t> positions_;
};

}  // namespace proflens

// Where each thread is now and since when, which tells a job that is stuck from one that is slow.
// It needs the collector's lock.
#pragma once

#include "profile/stack_table.h"
#include "sampler/sampler.h"

namespace proflens {

struct ThreadPosition {
  int system_id;
  uint32_t stack;
  State state;
  Wait wait;
  uintptr_t lock;  // the futex's address, or 0
  bool is_main, is_daemon;
  Ticks line_since;  // it has not been seen outside the user's line that it is under
  Ticks since;       // it has been blocked without running, or else has been running
  Ticks until;       // the last tick that saw this
};

// So many tasks are suspended at the await that this stack ends in.
struct PendingTasks {
  uint32_t stack;
  double count;
  bool is_estimate;
};

class ThreadPositions {
 public:
  void begin_tick(Ticks time);
  void note(const ThreadSample& sample, const StackEntry& entry, bool is_main, bool is_daemon);

  std::vector<ThreadPosition> current();
  // Each thread's last long wait that is over. A hung program that is interrupted still unwinds and shuts
  // down, so its last tick does not show where it hung.
  std::vector<ThreadPosition> earlier_waits();

  std::vector<PendingTasks> tasks;  // as of the last sweep

 private:
  struct Track {
    ThreadPosition now{}, earlier{};
    const Line* line = nullptr;
    uint64_t tick = 0;
  };

  void keep_if_long(Track& track) const;
  void forget_ended_threads();

  const Ticks second_ = 1e9 / nanoseconds_per_tick();
  Ticks time_ = 0;
  uint64_t ticks_ = 0;
  FlatMap<Track> tracks_;  // by system id
};

}  // namespace proflens

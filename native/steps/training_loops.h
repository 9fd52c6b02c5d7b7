// The step clocks of one recording. Threads of the program feed their own, the sampler adds its samples, and
// the log's thread reads them: so the steps of a job that hangs or is killed are as fresh as its lines.
//
// Saving is found by samples, since Python 3.11 calls a plain function such as `torch.save` without its C
// entry point. So a save that falls between two samples counts as `other`.
#pragma once

#include <mutex>

#include "profile/recording.h"
#include "sampler/states.h"
#include "steps/step_clock.h"

namespace proflens {

class TrainingLoops {
 public:
  // A function that saves a checkpoint: how its file's path ends, and how its qualified name does.
  using Saver = std::pair<Text, Text>;

  TrainingLoops(Recording& recording, std::vector<Saver> savers)
      : recording_(recording), savers_(std::move(savers)) {}

  // Calls use(clock, reading) with the calling thread's.
  template <typename Use>
  auto with_own_clock(Use use) {
    Reading reading = read();
    std::lock_guard guard(lock_);
    return use(own_clock(reading), reading);
  }

  // Needs the collector's lock.
  void add_sample(int system_id, uint32_t stack, State state, Ticks time);

  // A finished copy of the clock whose steps are the surest, and of those the longest.
  std::optional<StepClock> main_loop(Ticks time);
  bool is_locked() const { return lock_.is_held(); }

 private:
  struct Loop {
    uint64_t thread;
    int system_id;
    StepClock clock;
  };

  Reading read();
  StepClock& own_clock(const Reading& reading);
  bool is_saving(uint32_t stack);

  Recording& recording_;
  const std::vector<Saver> savers_;
  std::vector<bool> saving_;  // by stack, from 1
  SpinLock lock_;
  std::vector<Loop> loops_;
};

}  // namespace proflens

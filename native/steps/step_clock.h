// Finds the training steps of one thread. Every instant goes to one phase of a step, or lies outside them.
#pragma once

#include "steps/evaluation.h"
#include "steps/step_series.h"

namespace proflens {

// What ends a step, the surest last. A loop goes by the surest that it has shown.
enum class StepSign { kNone, kBatch, kBackward, kOptimizer };

// A thread's running counts.
struct Reading {
  Ticks time = 0;
  Ticks waited = 0;         // for other ranks
  Ticks own_work = 0;       // the recorder's, which is no part of any step
  uint64_t operations = 0;  // that autograd has numbered
};

class StepClock {
 public:
  StepClock(const Reading& reading, Ticks narrowest_bucket);
  // Takes a loop over in mid-run, so that nothing is warm-up.
  void go_on_from(int64_t number, StepSign sign, uintptr_t optimizer);

  // kInput, kForward, kBackward, kOptimizer or kCompile. What has not begun here does not end.
  void begin(Spent activity, const Reading& reading);
  void begin_input(const void* iterator, const Reading& reading);  // null as a loader starts
  void end(Spent activity, const Reading& reading);
  void end_forward(const ForwardPass& pass, const Reading& reading);
  // These say whether a step has ended. `samples` is -1 if there was no batch.
  bool end_fetch(int64_t samples, const Reading& reading);
  bool end_backward(const Reading& reading);
  bool end_optimizer(uintptr_t optimizer, const Reading& reading);

  void add_sample(uint32_t stack, Ticks time, bool is_saving, bool is_collecting);
  // Brings all figures up to `time`. It is for a copy, since it judges an evaluation that may go on.
  void finish(Ticks time);

  Spent running() const { return open_.empty() ? kOther : open_.back().charged; }
  // Outside every activity but an optimizer, whose closure may hold the whole loop.
  bool is_in_loop() const { return open_.empty() || (open_.size() == 1 && running() == kOptimizer); }
  StepSign sign() const { return sign_; }
  int64_t number() const { return number_; }  // of the running step
  const LoopTally& tally() const { return tally_; }
  const StepSeries& series() const { return series_; }
  int64_t evaluations() const { return evaluation_.evaluations; }
  int64_t checkpoints() const { return checkpoints_; }
  const StackTimes& checkpoint_stacks() const { return checkpoint_stacks_; }

 private:
  struct Open {
    Spent activity, charged;  // a transform may be a module, and is input all the same
  };

  bool is_open(Spent activity) const;
  bool close(Spent activity, const Reading& reading);  // whether that leads back into the loop
  void charge(Spent next, const Reading& reading);
  void charge_gap(Spent phase, Ticks elapsed, Ticks waited);
  bool end_step(StepSign sign, bool is_warm_up = false);

  Reading reading_;
  std::vector<Open> open_;
  Spent ended_ = kOther;           // the activity before the gap that the thread is in
  bool optimizer_is_new_ = false;  // nothing has begun inside it yet
  LoopTally tally_, at_step_start_, at_pass_start_;
  Ticks step_start_;
  uint64_t operations_at_pass_start_ = 0;
  bool ran_forward_ = false;  // since the last batch

  StackTimes gap_samples_, gap_saving_samples_, checkpoint_stacks_;
  int64_t checkpoints_ = 0;
  EvaluationFinder evaluation_;

  StepSign sign_ = StepSign::kNone;
  int64_t number_ = 0;
  bool sets_aside_ = true;
  uintptr_t leader_ = 0;              // the optimizer that ends steps
  std::vector<uintptr_t> followers_;  // those that have stepped since it did
  Ticks narrowest_bucket_;
  StepSeries series_;
};

}  // namespace proflens

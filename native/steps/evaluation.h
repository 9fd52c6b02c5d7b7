// Tells evaluation from the passes without a graph that belong to a step, as a teacher's do.
//
// That is known only when training goes on. So such passes are first charged to the step like any other, and
// marks on the running tally say how much has to move out again. They were evaluation if they went through
// batches of their own, or ran the trained model in `eval` mode, or came between two steps when the step
// before had none.
#pragma once

#include <optional>
#include <vector>

#include "steps/loop_tally.h"

namespace proflens {

// The call of an outermost module.
struct ForwardPass {
  const void* module;
  bool training;  // its mode
  bool grad_enabled;
};

class EvaluationFinder {
 public:
  // Each takes the thread's running tally, as it is at that moment.
  void loader_starts(const LoopTally& tally);
  void fetch_begins(const void* iterator, const LoopTally& tally);
  void batch_came() { has_batch_ = true; }
  void loader_ran_out(const LoopTally& tally);
  void pass_ended(const ForwardPass& pass, bool made_graph, const LoopTally& before, LoopTally& tally);
  void backward_begins(LoopTally& tally);
  // `again` says that what seemed to end the last step was only a part of this one.
  void step_ends(LoopTally& tally, bool again);
  // Gives a verdict on the passes so far.
  void settle(LoopTally& tally, bool before_backward = false);

  int64_t evaluations = 0;
  // Samples of `other`: those that are surely the step's, and those since the last pass or step.
  StackTimes step_samples, latest_samples;

 private:
  struct Stretch {
    LoopTally start, end, end_of_batch_before;
    int batches = 0;
    bool is_between_steps = false;
    bool is_batch_open = false;  // training may yet go on with the last pass's batch
    bool had_grad = false;       // the last pass
    const void* in_eval_mode = nullptr;
    StackTimes samples;
  };

  bool is_trained(const void* module) const;
  void extend(const ForwardPass& pass, const LoopTally& before, const LoopTally& tally);
  void training_goes_on(LoopTally& tally, bool before_backward);
  void move_out(const LoopTally& spent, LoopTally& tally);

  std::optional<Stretch> stretch_;
  std::optional<LoopTally> loader_started_;  // since the last pass
  std::vector<const void*> trained_;         // only compared, so they may be dead
  const void* last_iterator_ = nullptr;
  bool has_batch_ = false, is_mid_step_ = false;
  // Passes without a graph that may have been its own.
  bool this_step_had_passes_ = false;
  std::optional<bool> last_step_had_passes_;  // unknown in the first step
};

}  // namespace proflens

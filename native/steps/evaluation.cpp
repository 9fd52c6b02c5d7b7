#include "steps/evaluation.h"

#include <algorithm>
#include <utility>

namespace proflens {
namespace {

constexpr size_t kMostTrained = 32;

}  // namespace

bool EvaluationFinder::is_trained(const void* module) const {
  return std::count(trained_.begin(), trained_.end(), module);
}

void EvaluationFinder::loader_starts(const LoopTally& tally) { loader_started_ = tally; }

// A loader that keeps its iterator, or its workers, is not seen to start.
void EvaluationFinder::fetch_begins(const void* iterator, const LoopTally& tally) {
  if (std::exchange(last_iterator_, iterator) != iterator && !loader_started_) loader_starts(tally);
}

// Shutting an evaluation's workers down is part of it.
void EvaluationFinder::loader_ran_out(const LoopTally& tally) {
  if (!stretch_ || loader_started_ || !stretch_->is_batch_open) return;
  stretch_->end = tally;
  stretch_->is_batch_open = false;
  stretch_->samples.take(latest_samples);
}

void EvaluationFinder::pass_ended(const ForwardPass& pass, bool made_graph, const LoopTally& before,
                                  LoopTally& tally) {
  // An evaluation that forgets `no_grad` does build a graph.
  if (!pass.grad_enabled || (!pass.training && is_trained(pass.module))) return extend(pass, before, tally);
  if (!made_graph) return;  // a transform or a metric, which says nothing
  if (pass.training && !is_trained(pass.module)) {
    if (trained_.size() == kMostTrained) trained_.erase(trained_.begin());
    trained_.push_back(pass.module);
  }
  training_goes_on(tally, false);
}

void EvaluationFinder::extend(const ForwardPass& pass, const LoopTally& before, const LoopTally& tally) {
  if (!stretch_) {
    stretch_ = Stretch{before, before};
    stretch_->is_between_steps = !is_mid_step_;
    if (loader_started_) {
      for (Spent loaded : {kInput, kSamples}) stretch_->start[loaded] = (*loader_started_)[loaded];
    }
    step_samples.take(latest_samples);
  }
  Stretch& stretch = *stretch_;
  if (std::exchange(has_batch_, false)) {
    ++stretch.batches;
    stretch.end_of_batch_before = stretch.end;
    stretch.is_batch_open = true;
  }
  stretch.end = tally;
  stretch.had_grad = pass.grad_enabled;
  if (!pass.training && (!stretch.in_eval_mode || is_trained(pass.module)))
    stretch.in_eval_mode = pass.module;
  stretch.samples.take(latest_samples);
  loader_started_.reset();
}

void EvaluationFinder::backward_begins(LoopTally& tally) { training_goes_on(tally, true); }

void EvaluationFinder::training_goes_on(LoopTally& tally, bool before_backward) {
  settle(tally, before_backward);
  loader_started_.reset();
  has_batch_ = false;
  is_mid_step_ = true;
}

void EvaluationFinder::step_ends(LoopTally& tally, bool again) {
  training_goes_on(tally, false);
  is_mid_step_ = false;
  this_step_had_passes_ |= again && last_step_had_passes_ == true;
  last_step_had_passes_ = std::exchange(this_step_had_passes_, false);
}

void EvaluationFinder::settle(LoopTally& tally, bool before_backward) {
  if (!stretch_) return;
  Stretch& stretch = *stretch_;
  bool is_differentiated = before_backward && stretch.had_grad;
  bool shares_batch = stretch.is_batch_open && !has_batch_;
  bool ends_in_step = shares_batch && (is_differentiated || last_step_had_passes_.value_or(false));
  if (stretch.batches >= 2 + ends_in_step) {
    move_out((ends_in_step ? stretch.end_of_batch_before : stretch.end) - stretch.start, tally);
    this_step_had_passes_ |= ends_in_step;
  } else if (!is_differentiated && is_trained(stretch.in_eval_mode)) {
    move_out(stretch.end - stretch.start, tally);
  } else {
    this_step_had_passes_ = true;
    bool is_unusual = !is_differentiated && stretch.is_between_steps && last_step_had_passes_ == false;
    is_unusual ? move_out(stretch.end - stretch.start, tally) : step_samples.add(stretch.samples);
  }
  stretch_.reset();
}

void EvaluationFinder::move_out(const LoopTally& spent, LoopTally& tally) {
  for (int phase = 0; phase < kPhases; ++phase) tally[phase] -= spent[phase];
  for (Spent beside : {kCollecting, kSamples}) tally[beside] -= spent[beside];
  tally[kEvaluation] += spent.in_phases();
  tally[kEvaluationInput] += spent[kInput];
  ++evaluations;
}

}  // namespace proflens

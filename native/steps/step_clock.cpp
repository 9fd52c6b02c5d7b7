#include "steps/step_clock.h"

#include <algorithm>
#include <utility>

namespace proflens {
namespace {

constexpr size_t kMostFollowers = 64;

Ticks sum_of(const StackTimes& samples) {
  Ticks sum = 0;
  for (auto [stack, time] : samples) sum += time;
  return sum;
}

uint32_t busiest(const StackTimes& samples) {
  auto is_less = [](auto& one, auto& other) { return one.second < other.second; };
  return samples.empty() ? 0 : std::max_element(samples.begin(), samples.end(), is_less)->first;
}

}  // namespace

StepClock::StepClock(const Reading& reading, Ticks narrowest_bucket)
    : reading_(reading),
      step_start_(reading.time),
      narrowest_bucket_(narrowest_bucket),
      series_(narrowest_bucket, true) {}

void StepClock::go_on_from(int64_t number, StepSign sign, uintptr_t optimizer) {
  number_ = number, sign_ = sign, leader_ = optimizer;
  sets_aside_ = false;
  series_ = StepSeries(narrowest_bucket_, false);
}

bool StepClock::is_open(Spent activity) const {
  return std::any_of(open_.begin(), open_.end(), [&](Open open) { return open.activity == activity; });
}

void StepClock::begin(Spent activity, const Reading& reading) {
  // As it is in a wrapper, or after a step that raised.
  if (activity == kOptimizer && is_open(kOptimizer)) return;
  charge(activity, reading);
  if (is_in_loop() && activity == kBackward) evaluation_.backward_begins(tally_);
  if (is_in_loop() && activity == kForward) {
    at_pass_start_ = tally_;
    operations_at_pass_start_ = reading.operations;
    ran_forward_ = true;
  }
  Spent around = running();
  bool is_absorbed = around == kInput || around == kCompile || (around == kBackward && activity == kForward);
  open_.push_back({activity, is_absorbed && activity != kCompile ? around : activity});
  optimizer_is_new_ = activity == kOptimizer;
}

void StepClock::begin_input(const void* iterator, const Reading& reading) {
  bool is_outermost = is_in_loop();
  begin(kInput, reading);
  if (is_outermost) iterator ? evaluation_.fetch_begins(iterator, tally_) : evaluation_.loader_starts(tally_);
}

bool StepClock::close(Spent activity, const Reading& reading) {
  if (!is_open(activity)) return false;
  charge(kOther, reading);
  while (open_.back().activity != activity) open_.pop_back();
  open_.pop_back();
  if (activity != kCompile) ended_ = activity;
  return is_in_loop();
}

void StepClock::end(Spent activity, const Reading& reading) { close(activity, reading); }

void StepClock::end_forward(const ForwardPass& pass, const Reading& reading) {
  if (close(kForward, reading))
    evaluation_.pass_ended(pass, reading.operations != operations_at_pass_start_, at_pass_start_, tally_);
}

bool StepClock::end_fetch(int64_t samples, const Reading& reading) {
  if (!close(kInput, reading)) return false;
  if (samples < 0) return evaluation_.loader_ran_out(tally_), false;
  tally_[kSamples] += samples;
  evaluation_.batch_came();
  return std::exchange(ran_forward_, false) && end_step(StepSign::kBatch);
}

bool StepClock::end_backward(const Reading& reading) {
  return close(kBackward, reading) && open_.empty() && end_step(StepSign::kBackward);
}

// Of several optimizers, as in a GAN, the one that steps most often ends the steps.
bool StepClock::end_optimizer(uintptr_t optimizer, const Reading& reading) {
  if (!close(kOptimizer, reading)) return false;
  bool has_stepped = std::count(followers_.begin(), followers_.end(), optimizer);
  bool takes_over = leader_ && (has_stepped || followers_.size() >= kMostFollowers);
  if (leader_ && optimizer != leader_ && !takes_over) return followers_.push_back(optimizer), false;
  if (has_stepped) ++number_, ++series_.warm_up;  // that was its first step
  leader_ = optimizer;
  followers_.clear();
  return end_step(StepSign::kOptimizer, takes_over);
}

void StepClock::charge(Spent next, const Reading& reading) {
  Ticks elapsed = std::max<Ticks>(reading.time - reading_.time - (reading.own_work - reading_.own_work), 0);
  Ticks waited = std::clamp<Ticks>(reading.waited - reading_.waited, 0, elapsed);
  // Around the passes of a closure, the loop's own code runs.
  bool in_closure = optimizer_is_new_ ? next == kForward : ended_ == kForward && next != kOther;
  if (open_.empty() || (is_in_loop() && in_closure)) {
    // A loss function, or a model without modules, shows only in autograd's count of operations.
    bool in_pass = next == kBackward || (next == kForward && ended_ == kForward);
    charge_gap(in_pass && reading.operations != reading_.operations ? kForward : kOther, elapsed, waited);
  } else if (running() == kCompile) {
    tally_[kCompile] += elapsed;
  } else {
    tally_[running()] += elapsed - waited;
    tally_[kCommunication] += waited;
  }
  gap_samples_.clear();
  gap_saving_samples_.clear();
  reading_ = reading;
}

// The gap's length is exact, and its samples say how much of it went to saving.
void StepClock::charge_gap(Spent phase, Ticks elapsed, Ticks waited) {
  if (Ticks saving = sum_of(gap_saving_samples_)) {
    double share = double(saving) / double(saving + sum_of(gap_samples_));
    Ticks saved = std::min(Ticks(elapsed * share + 0.5), elapsed);
    tally_[kCheckpoint] += saved;
    checkpoint_stacks_.add(gap_saving_samples_);
    ++checkpoints_;
    elapsed -= saved;
    waited = std::min(Ticks(waited * (1 - share)), elapsed);
  }
  tally_[phase] += elapsed - waited;
  tally_[kCommunication] += waited;
  if (phase == kOther) evaluation_.latest_samples.add(gap_samples_);
}

void StepClock::add_sample(uint32_t stack, Ticks time, bool is_saving, bool is_collecting) {
  if (is_in_loop()) (is_saving ? gap_saving_samples_ : gap_samples_)[stack] += time;
  if (is_collecting && !is_saving && running() != kCompile) tally_[kCollecting] += time;
}

bool StepClock::end_step(StepSign sign, bool is_warm_up) {
  if (sign < sign_) return false;
  // In a loop that only predicts, nothing is evaluation.
  if (sign > StepSign::kBatch) evaluation_.step_ends(tally_, sign > sign_);
  if (sign > sign_) {  // what has been counted were no steps
    sign_ = sign, number_ = 0;
    series_ = StepSeries(narrowest_bucket_, sets_aside_);
    is_warm_up = sets_aside_;
    at_step_start_ = LoopTally();
  }
  StackTimes& other = evaluation_.step_samples;
  other.take(evaluation_.latest_samples);
  StepSpan step{number_++, 1, step_start_, reading_.time, tally_ - at_step_start_, busiest(other)};
  is_warm_up |= sign == StepSign::kBatch && step.spent[kEvaluation];  // earlier steps have moved out
  is_warm_up ? void(++series_.warm_up) : series_.add(step, other);
  other.clear();
  at_step_start_ = tally_;
  step_start_ = reading_.time;
  return true;
}

void StepClock::finish(Ticks time) {
  Reading last = reading_;
  last.time = std::max(time, last.time);
  charge(kOther, last);
  if (sign_ > StepSign::kBatch) evaluation_.settle(tally_);
  series_.settle();
}

}  // namespace proflens

#include "steps/training_loops.h"

#include "profile/stack_profile.h"
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

constexpr size_t kMostLoops = 64;
constexpr int64_t kNarrowestBucket = 10'000'000;  // nanoseconds

bool has_name(std::string_view qualified, std::string_view name) {
  size_t rest = qualified.size() - name.size();
  return ends_with(qualified, name) && (!rest || qualified[rest - 1] == '.');
}

}  // namespace

Reading TrainingLoops::read() {
  auto count = recording_.count_operations.get();
  return {now(), locals.waited, recording_.tracer().overhead() + locals.parked, count ? count() : 0};
}

StepClock& TrainingLoops::own_clock(const Reading& reading) {
  uint64_t thread = this_thread().serial;
  for (Loop& loop : loops_) {
    if (loop.thread == thread) return loop.clock;
  }
  if (loops_.size() == kMostLoops) {
    auto has_fewer_steps = [](const Loop& a, const Loop& b) { return a.clock.number() < b.clock.number(); };
    loops_.erase(std::min_element(loops_.begin(), loops_.end(), has_fewer_steps));
  }
  loops_.push_back({thread, this_system_id(), {reading, Ticks(kNarrowestBucket / nanoseconds_per_tick())}});
  return loops_.back().clock;
}

// A stack's parent has a lower id.
bool TrainingLoops::is_saving(uint32_t stack) {
  while (saving_.size() < stack) {
    const StackEntry& entry = recording_.stacks->stacks[saving_.size() + 1];
    bool saves = entry.parent && saving_[entry.parent - 1];
    const Label* label = entry.label ? &recording_.labels[entry.label - 1] : nullptr;
    for (const auto& [file, name] : savers_)
      saves = saves || (label && has_name(label->name, name) && ends_with(label->file, file));
    saving_.push_back(saves);
  }
  return saving_[stack - 1];
}

void TrainingLoops::add_sample(int system_id, uint32_t stack, State state, Ticks time) {
  bool saves = is_saving(stack);
  std::lock_guard guard(lock_);
  for (auto loop = loops_.rbegin(); loop != loops_.rend(); ++loop) {
    if (loop->system_id == system_id) return loop->clock.add_sample(stack, time, saves, state == State::kGc);
  }
}

std::optional<StepClock> TrainingLoops::main_loop(Ticks time) {
  auto rank = [](const Loop& loop) {
    return std::tuple(loop.clock.number() > 1, loop.clock.sign(), loop.clock.tally().in_phases());
  };
  std::optional<StepClock> found;
  {
    std::lock_guard guard(lock_);
    auto is_lower = [&](const Loop& a, const Loop& b) { return rank(a) < rank(b); };
    if (!loops_.empty()) found = std::max_element(loops_.begin(), loops_.end(), is_lower)->clock;
  }
  if (found) found->finish(time);
  return found;
}

}  // namespace proflens

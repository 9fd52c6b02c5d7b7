// What a training loop's blocks are for.
//
// Parameters, gradients and optimizer state are labelled by address. Activations are told by their lifetime,
// which needs no walk of the graph: they are what a backward pass frees but did not allocate, and what a
// forward pass allocates unless it outlives its step.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace proflens {

// src/proflens/recorder/probes/pytorch/memory_split.py lists both in this order.
enum class Use : uint8_t { kOther, kParameter, kGradient, kOptimizer, kActivation };
enum class Stage { kOutside, kForward, kBackward, kStepOver };
constexpr int kUses = 5;

struct Split {
  std::array<int64_t, kUses> at_peak{};
  int64_t most_released = 0;  // by one backward pass
};

class UseClock {
 public:
  void turn(Stage stage, uint64_t serial) {
    if (stage == Stage::kStepOver) return void(step_began_ = serial);
    newborn_ = stage == Stage::kForward ? Use::kActivation : Use::kOther;
    backward_began_ = stage != Stage::kBackward ? 0 : backward_began_ ? backward_began_ : serial;
  }

  Use of_newborn() const { return newborn_; }
  bool in_backward() const { return backward_began_; }
  bool releases(Use use, uint64_t serial) const {
    return serial <= backward_began_ && (use == Use::kActivation || use == Use::kOther);
  }
  Use so_far(Use use, uint64_t serial) const {
    return use == Use::kActivation && serial <= step_began_ ? Use::kOther : use;
  }

 private:
  Use newborn_ = Use::kOther;
  uint64_t step_began_ = 0, backward_began_ = 0;  // the newest block's serial at that moment
};

}  // namespace proflens

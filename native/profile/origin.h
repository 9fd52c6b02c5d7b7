// Which module and line a thread's work is for.
#pragma once

#include <cstdint>

namespace proflens {

enum class Phase { kForward, kBackward, kRecomputing };

// Who made an operation. Node 0 is outside every module, and line 0 is none.
struct OpOrigin {
  uint32_t node = 0, line = 0;
  bool operator==(const OpOrigin& other) const { return node == other.node && line == other.line; }
};

// What a thread is working for. The line counts only in a backward pass.
struct Cursor : OpOrigin {
  Phase phase = Phase::kForward;
  bool idle() const { return !node && phase == Phase::kForward; }
};

}  // namespace proflens

// Which passes through a model are timed module by module. A pass is a root's call, or a backward pass.
//
// In any other, a module's call only reads the clock. Its bytes are taken from the last timed pass of its
// kind, and a backward pass, which then gets no hooks, is split as that one was.
//
// A warm-up or a stall in a timed pass counts once, and not again for the untimed ones after it.
#pragma once

#include <memory>

#include "profile/origin.h"
#include "profile/pacer.h"
#include "support/flat_map.h"
#include "support/hash.h"
#include "support/small_vector.h"

namespace proflens {

// What one timed pass spent for each module and line.
struct PassSample {
  struct Bytes {
    int64_t allocated, net;
  };
  struct Part {
    Cursor cursor;
    Ticks time = 0, longest = 0;
    SmallVector<Bytes> memory;  // by device
  };

  Part& part(Cursor cursor) {
    uint32_t line = cursor.phase == Phase::kForward ? 0 : cursor.line;
    uint32_t& position = positions[hash_of({cursor.node, line, uint64_t(cursor.phase)})];
    if (!position) parts.push_back({cursor}), position = parts.size();
    return parts[position - 1];
  }

  std::vector<Part> parts;
  FlatMap<uint32_t> positions;
  Ticks time = 0;
};

// The passes of one root, or the backward passes that follow one series of roots.
struct PassKind {
  static constexpr int kAlwaysTimed = 3;  // the first may be warm-up, and allocate what later ones reuse

  bool can_be_estimated() const { return timed >= kAlwaysTimed && sample->time > 0; }
  // A pass that took twice as long as the one before probably lost its core. Two in a row are believed.
  void offer(std::shared_ptr<PassSample> next) {
    doubted = timed++ >= kAlwaysTimed - 1 && !doubted && next->time > 2 * sample->time;
    if (!doubted) sample = std::move(next);
  }

  std::shared_ptr<const PassSample> sample;
  int64_t timed = 0;
  bool doubted = false;
};

// One thread's passes that are timed or not together: those of a training step, or one call without a graph.
struct Round {
  bool is_over = true, is_timed = true;
  uint64_t operations = 0;  // autograd's count as it began
  uint64_t roots = 0;       // a hash of those called so far
  int64_t calls = 0;
};

}  // namespace proflens

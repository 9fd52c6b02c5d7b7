// The loops of a code object, and how far a running `for` loop has come. Positions are in code units.
#pragma once

#include <optional>
#include <vector>

#include "cpython/frame_slots.h"

namespace proflens {

struct CodeLoop {
  int first, last;  // where a pass begins, and the last jump back to there
  int line;
  bool is_comprehension;
  int fetch = -1;                  // the FOR_ITER of a `for` loop
  int depth = 0;                   // of the stack there, with the iterator on top
  std::vector<bool> has_iterator;  // from `first` on: `break` and `return` drop it on their way out

  bool contains(int unit) const { return first <= unit && unit <= last; }
};

// Outer loops come before those inside them. Needs a PythonStateGuard.
std::vector<CodeLoop> loops_of(PyCodeObject* code);

struct IteratorPosition {
  const void* iterator;
  int64_t index;  // rises by one with each item, from no particular start
  int64_t left;   // or -1 if that is unknown
};

// For a loop over a range, a list, a tuple or `enumerate`. Needs no GIL.
std::optional<IteratorPosition> position_of(const CodeLoop& loop, const RunningFrame& frame);

}  // namespace proflens

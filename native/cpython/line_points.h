// Line events worked out from instruction events, for long functions on Python 3.12.
//
// 3.12 keeps each instruction's line as a one-byte difference from an estimate. Where that overflows it
// walks the line table at every line event, which costs microseconds. This follows its rules for when a
// line begins, so that hits stay those of sys.settrace.
#pragma once

#include <vector>

#include "cpython/interpreter.h"

namespace proflens {

// A point is an instruction's line, shifted left past these flags. 0 is an instruction that never matters.
enum LinePoint : int {
  kNotesLine = 1,    // the line differs from that of the instruction before
  kBeginsLine = 2,   // a hit, if the frame comes from another line
  kRepeatsLine = 4,  // a backward jump within its line: always a hit
};
constexpr int kLinePointBits = 3;

// One point for each code unit, or none where line events are fast. Needs a PythonStateGuard.
std::vector<int> find_line_points(PyCodeObject* code);

}  // namespace proflens

// Reading a code object's instructions. Positions are in code units of two bytes. All need a
// PythonStateGuard.
#pragma once

#include <vector>

#include "cpython/interpreter.h"

namespace proflens {

struct Decoded {
  int unit, opcode, argument;
  int target = -1;  // of a jump
};

struct Handler {
  int unit;
  int depth;  // of the stack when it begins
};

// As compiled, with no specialisation and no cache entries.
std::vector<Decoded> instructions_of(PyCodeObject* code);
std::vector<Handler> handlers_of(PyCodeObject* code);

// The lines that a loop of this code goes back to. Comprehensions are no loops here.
std::vector<int> loop_lines(PyCodeObject* code);

}  // namespace proflens

// Reading a code object's instructions. Positions are in code units of two bytes. All need an Aside.
#pragma once

#include <vector>

#include "python/interpreter.h"

namespace proflens {

struct Instruction {
  int unit, opcode, argument;
};

struct Handler {
  int unit;
  int depth;  // of the stack when it begins
};

// As compiled, with no specialisation and no cache entries.
std::vector<Instruction> instructions_of(PyCodeObject* code);
std::vector<Handler> handlers_of(PyCodeObject* code);

}  // namespace proflens

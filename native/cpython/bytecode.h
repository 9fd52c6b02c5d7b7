// Reading a code object's instructions. Positions are in code units of two bytes. All need a
// PythonStateGuard.
#pragma once

#include <vector>

#include "cpython/interpreter.h"

namespace proflens {

struct Decoded {
  int unit, opcode, argument;
  int target = -1;  // of a jump
  // From find_depths(): that of the stack before it, and which entry of the code or handler leads here first.
  int depth = -1, entry = -1;
};

struct Handler {
  int unit;
  int depth;  // of the stack when it begins
};

// As compiled, with no specialisation and no cache entries.
std::vector<Decoded> instructions_of(PyCodeObject* code);
std::vector<Handler> handlers_of(PyCodeObject* code);

// A running frame does not store its stack pointer, so depths come from the bytecode. False if they cannot.
bool find_depths(PyCodeObject* code, std::vector<Decoded>& instructions);
size_t index_at(const std::vector<Decoded>& instructions, int unit);
int stack_effect(const Decoded& instruction, bool jumps);
bool goes_on(int opcode);  // to the next instruction

}  // namespace proflens

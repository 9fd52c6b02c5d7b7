#include "cpython/bytecode.h"

#include <opcode.h>

#include <algorithm>

namespace proflens {
namespace {

std::string_view bytes_of(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes), size_t(PyBytes_GET_SIZE(bytes))};
}

// Jumps are relative to the next instruction. 0 for what is no jump.
int jump_direction(int opcode) {
  switch (opcode) {
#if PROFLENS_MONITORING
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
#else
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_NONE:
    case POP_JUMP_BACKWARD_IF_NOT_NONE: return -1;
    case JUMP_IF_FALSE_OR_POP:
    case JUMP_IF_TRUE_OR_POP:
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
#endif
    case FOR_ITER:
    case SEND:
    case JUMP_FORWARD: return 1;
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT: return -1;
    default: return 0;
  }
}

}  // namespace

std::vector<Decoded> instructions_of(PyCodeObject* code) {
#if !PROFLENS_MONITORING
  bool was_cached = code->_co_code;
#endif
  Ref bytecode(PyCode_GetCode(code));
#if !PROFLENS_MONITORING
  if (!was_cached) Py_CLEAR(code->_co_code);  // or every function that runs would keep a second copy
#endif
  std::vector<Decoded> instructions;
  std::string_view bytes = bytecode ? bytes_of(bytecode) : "";
  auto* units = reinterpret_cast<const uint8_t*>(bytes.data());
  int count = bytes.size() / 2;
  unsigned argument = 0;
  for (int unit = 0, next; unit < count; unit = next) {
    for (next = unit + 1; next < count && units[2 * next] == CACHE;) ++next;
    int opcode = units[2 * unit], direction = jump_direction(opcode);
    argument = argument << 8 | units[2 * unit + 1];
    instructions.push_back({unit, opcode, int(argument), direction ? next + direction * int(argument) : -1});
    if (opcode != EXTENDED_ARG) argument = 0;
  }
  return instructions;
}

// The table is rows of four numbers, six bits to a byte: start, length, handler, and the depth with a
// low bit that says whether the raising position is pushed below the exception.
std::vector<Handler> handlers_of(PyCodeObject* code) {
  std::vector<Handler> handlers;
  int row[4] = {}, column = 0;
  for (unsigned char byte : bytes_of(code->co_exceptiontable)) {
    row[column] = row[column] << 6 | (byte & 63);
    if (byte & 64) continue;
    if (column == 3) handlers.push_back({row[2], (row[3] >> 1) + (row[3] & 1) + 1});
    row[column = (column + 1) % 4] = 0;
  }
  return handlers;
}

size_t index_at(const std::vector<Decoded>& instructions, int unit) {
  auto is_earlier = [&](const Decoded& other) { return other.unit < unit; };
  return std::partition_point(instructions.begin(), instructions.end(), is_earlier) - instructions.begin();
}

int stack_effect(const Decoded& instruction, bool jumps) {
  if (instruction.opcode == RETURN_GENERATOR) return 1;  // the first value sent, which 3.12 still leaves out
  return PyCompile_OpcodeStackEffectWithJump(instruction.opcode, instruction.argument, jumps);
}

bool goes_on(int opcode) {
#ifdef RETURN_CONST
  if (opcode == RETURN_CONST) return false;
#endif
  return opcode != JUMP_FORWARD && opcode != JUMP_BACKWARD && opcode != JUMP_BACKWARD_NO_INTERRUPT &&
         opcode != RETURN_VALUE && opcode != RAISE_VARARGS && opcode != RERAISE;
}

bool find_depths(PyCodeObject* code, std::vector<Decoded>& instructions) {
  std::vector<Handler> entries = handlers_of(code);
  entries.insert(entries.begin(), {0, 0});
  for (const Handler& entry : entries) {
    for (std::vector<Handler> pending{entry}; !pending.empty();) {
      auto [unit, depth] = pending.back();
      pending.pop_back();
      auto at = instructions.begin() + index_at(instructions, unit);
      for (; at != instructions.end() && at->depth < 0; ++at) {
        if (stack_effect(*at, false) == PY_INVALID_STACK_EFFECT || depth < 0 || depth > code->co_stacksize)
          return false;
        at->depth = depth, at->entry = &entry - entries.data();
        if (at->target >= 0) pending.push_back({at->target, depth + stack_effect(*at, true)});
        depth += stack_effect(*at, false);
        if (!goes_on(at->opcode)) break;
      }
    }
  }
  return true;
}

}  // namespace proflens

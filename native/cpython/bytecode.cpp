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

std::vector<int> loop_lines(PyCodeObject* code) {
  if (code->co_flags & CO_OPTIMIZED && starts_with(text_of(code->co_name), "<")) return {};  // an expression
  std::vector<int> targets, of_comprehensions, lines;
  int before = CACHE;
  for (auto [unit, opcode, argument, target] : instructions_of(code)) {
    bool collects = before == LIST_APPEND || before == SET_ADD || before == MAP_ADD;
    if (jump_direction(opcode) < 0 && opcode != JUMP_BACKWARD_NO_INTERRUPT)  // that one ends an await
      (collects ? of_comprehensions : targets).push_back(target);
    if (opcode != EXTENDED_ARG) before = opcode;
  }
  for (int target : targets) {
    if (!std::count(of_comprehensions.begin(), of_comprehensions.end(), target))
      lines.push_back(PyCode_Addr2Line(code, 2 * target));
  }
  return lines;
}

}  // namespace proflens

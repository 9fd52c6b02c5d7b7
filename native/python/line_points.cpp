#include "python/line_points.h"

#if PY_MINOR_VERSION == 12

#include <opcode.h>

#include <algorithm>

namespace proflens {
namespace {

std::string_view bytes_of(PyObject* bytes) {
  return {PyBytes_AS_STRING(bytes), size_t(PyBytes_GET_SIZE(bytes))};
}

bool has_slow_lines(PyCodeObject* code, const std::vector<int>& lines) {
  for (size_t unit = 0; unit < lines.size(); ++unit) {
    if (lines[unit] > 0 && std::abs(lines[unit] - code->co_firstlineno - int(unit >> 4)) > 120) return true;
  }
  return false;
}

// The exception table is rows of four numbers, six bits to a byte; the third is the handler.
std::vector<int> handlers_of(PyCodeObject* code) {
  std::vector<int> handlers;
  int number = 0, column = 0;
  for (unsigned char byte : bytes_of(code->co_exceptiontable)) {
    number = number << 6 | (byte & 63);
    if (byte & 64) continue;
    if (column++ % 4 == 2) handlers.push_back(number);
    number = 0;
  }
  return handlers;
}

int jump_target(int opcode, int next, int argument) {
  switch (opcode) {
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
    case JUMP_FORWARD: return next + argument;
    case FOR_ITER:
    case SEND: return next + argument + 2;  // past a cache entry, and the END_FOR or END_SEND
    case JUMP_BACKWARD:
    case JUMP_BACKWARD_NO_INTERRUPT: return next - argument;
    default: return -1;
  }
}

}  // namespace

std::vector<int> find_line_points(PyCodeObject* code) {
  Ref bytecode(PyCode_GetCode(code));
  if (!bytecode) return {};
  std::string_view bytes = bytes_of(bytecode);
  int units = bytes.size() / 2;
  auto opcode_at = [&](int unit) { return static_cast<unsigned char>(bytes[2 * unit]); };
  std::vector<int> lines(units), points(units);
  each_line_range(code, [&](int start, int end, int line) {
    std::fill(lines.begin() + start / 2, lines.begin() + std::min(end / 2, units), std::max(line, 0));
  });
  if (!has_slow_lines(code, lines)) return {};

  auto mark = [&](int unit, int flag) {
    if (unit >= 0 && unit < units) points[unit] |= lines[unit] << kLinePointBits | flag;
  };
  auto mark_arrival = [&](int unit) {
    if (unit >= 0 && unit < units)
      mark(unit, lines[unit] && opcode_at(unit) != END_ASYNC_FOR ? kBeginsLine : kNotesLine);
  };
  int previous = -1, begun = -1, argument = 0;
  for (int unit = code->_co_firsttraceable; unit < units; ++unit) {
    int opcode = opcode_at(unit);
    if (opcode == CACHE) continue;
    argument = argument << 8 | static_cast<unsigned char>(bytes[2 * unit + 1]);
    if (opcode != RESUME && opcode != END_FOR) {  // these send no instruction event
      if (lines[unit] != previous) mark(unit, kNotesLine);
      previous = lines[unit];
    }
    if (opcode != RESUME && opcode != END_FOR && opcode != END_SEND && opcode != END_ASYNC_FOR) {
      if (lines[unit] && lines[unit] != begun) mark(unit, kBeginsLine);
      begun = lines[unit];
    }
    int target = jump_target(opcode, unit + 1, argument);
    mark_arrival(target);
    if (opcode == JUMP_BACKWARD && target >= 0 && lines[unit] && lines[target] == lines[unit])
      mark(unit, kRepeatsLine);
    if (opcode != EXTENDED_ARG) argument = 0;
  }
  for (int handler : handlers_of(code)) mark_arrival(handler);
  return points;
}

}  // namespace proflens

#else

std::vector<int> proflens::find_line_points(PyCodeObject*) { return {}; }

#endif

#include "cpython/line_points.h"

#if PY_MINOR_VERSION == 12

#include <opcode.h>

#include <algorithm>

#include "cpython/bytecode.h"

namespace proflens {
namespace {

bool has_slow_lines(PyCodeObject* code, const std::vector<int>& lines) {
  for (size_t unit = 0; unit < lines.size(); ++unit) {
    if (lines[unit] > 0 && std::abs(lines[unit] - code->co_firstlineno - int(unit >> 4)) > 120) return true;
  }
  return false;
}

}  // namespace

std::vector<int> find_line_points(PyCodeObject* code) {
  int units = Py_SIZE(code);
  std::vector<int> lines(units), points(units);
  each_line_range(code, [&](int start, int end, int line) {
    std::fill(lines.begin() + start / 2, lines.begin() + std::min(end / 2, units), std::max(line, 0));
  });
  if (!has_slow_lines(code, lines)) return {};

  std::vector<Decoded> instructions = instructions_of(code);
  std::vector<int> opcodes(units);
  for (const Decoded& instruction : instructions) opcodes[instruction.unit] = instruction.opcode;
  auto mark = [&](int unit, int flag) {
    if (unit >= 0 && unit < units) points[unit] |= lines[unit] << kLinePointBits | flag;
  };
  auto mark_arrival = [&](int unit) {
    if (unit >= 0 && unit < units)
      mark(unit, lines[unit] && opcodes[unit] != END_ASYNC_FOR ? kBeginsLine : kNotesLine);
  };
  int previous = -1, begun = -1;
  for (auto [unit, opcode, argument, target, depth, entry] : instructions) {
    if (unit < code->_co_firsttraceable) continue;
    if (opcode != RESUME && opcode != END_FOR) {  // these send no instruction event
      if (lines[unit] != previous) mark(unit, kNotesLine);
      previous = lines[unit];
    }
    if (opcode != RESUME && opcode != END_FOR && opcode != END_SEND && opcode != END_ASYNC_FOR) {
      if (lines[unit] && lines[unit] != begun) mark(unit, kBeginsLine);
      begun = lines[unit];
    }
    mark_arrival(target + (opcode == FOR_ITER || opcode == SEND));  // past the END_FOR or END_SEND
    if (opcode == JUMP_BACKWARD && target >= 0 && lines[unit] && lines[target] == lines[unit])
      mark(unit, kRepeatsLine);
  }
  for (const Handler& handler : handlers_of(code)) mark_arrival(handler.unit);
  return points;
}

}  // namespace proflens

#else

std::vector<int> proflens::find_line_points(PyCodeObject*) { return {}; }

#endif

#include "profile/operand_readings.h"

#include <algorithm>

namespace proflens {
namespace {

constexpr size_t kFramesAtEachEnd = 3, kMostValues = 4, kMostTypes = 256;

// Containers, and the types of extension modules, whose names have a dot. The rest say nothing about cost.
bool is_telling(const Text& type) {
  return type == "list" || type == "set" || type == "frozenset" || type == "dict" ||
         type.find('.') != Text::npos;
}

}  // namespace

void OperandReadings::take(InterpreterReader& reader, const ThreadStack& stack, const PythonStack& frames,
                           int system_id, int64_t cpu_time) {
  std::vector<UserFrame> own;
  stack.user_frames(own);
  if (own.empty()) return;
  if (own.size() > 2 * kFramesAtEachEnd)
    own.erase(own.begin() + kFramesAtEachEnd, own.end() - kFramesAtEachEnd);
  Reading reading{system_id, cpu_time, own.back().line->id};
  size_t next = 0;
  for (const RawFrame& frame : frames.frames) {
    if (next == own.size() || frame.address != uintptr_t(own[next].address)) continue;
    uint8_t number = next++;
    size_t values = next == own.size() ? kMostValues : 0;
    for (const Operand& operand : reader.read_operands(frame)) {
      uint16_t type = !operand.is_iterator && values && is_telling(operand.type) ? type_id(operand.type) : 0;
      values -= type != 0;
      if (type || operand.is_iterator)
        reading.items.push_back(
            {own[number].line->id, number, type, uint32_t(operand.address), operand.amount});
    }
  }
  readings.push_back(std::move(reading));
  if (readings.size() >= kMostReadings) thin_out();
}

uint16_t OperandReadings::type_id(const Text& name) {
  size_t index = 0;
  while (index < types.size() && types[index] != name) ++index;
  if (index == kMostTypes) return 0;
  if (index == types.size()) types.append([&](Text& added) { added = name; });
  return index + 1;
}

void OperandReadings::thin_out() {
  FlatMap<size_t> seen;  // by thread
  size_t threads = 0;
  auto goes = [&](const Reading& reading) {
    size_t& count = seen[reading.system_id];
    if (!count) count = 1 + ++threads % 2;  // or threads with one reading each would all stay
    return count++ % 2;
  };
  readings.erase(std::remove_if(readings.begin(), readings.end(), goes), readings.end());
  interval_ *= 2;
}

}  // namespace proflens

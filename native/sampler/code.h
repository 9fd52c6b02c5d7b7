// A copy of what is needed of a code object, which stays good whatever the program does meanwhile.
#pragma once

#include <vector>

#include "memory/allocation_info.h"

namespace proflens {

// Addresses are reused. Whatever is remembered of a code object holds only while its generation is the same.
inline std::atomic<uint32_t>& generation_of(uintptr_t code) {
  static std::atomic<uint32_t> generations[4096];
  return generations[code * 0x9e3779b97f4a7c15u >> 52];
}

struct Code {
  // Offsets are in bytes. All of a span is -1 for an instruction that belongs to no line.
  SourceSpan span_at(int offset) const;
  int line_at(int offset) const;  // for one of those, the line before it
  int last_line() const;

  Text name, qualified_name, file;
  int first_line = 0;
  bool is_function = false;  // rather than the body of a module or a class
  Text locations;            // co_linetable

  // Only the cache of running code fills these.
  uint64_t serial = 0;
  uint32_t generation = 0;
  uintptr_t instructions = 0;  // their address
  size_t frame_size = 0;
  int first_offset = 0;  // before it, a frame is still being set up
  bool runs_event_loop = false;
  bool applies_autograd_function = false;  // torch.autograd.Function.apply
  std::vector<bool> returns;               // for each unit of two bytes, whether it is a return instruction
};

}  // namespace proflens

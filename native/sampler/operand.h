#pragma once

#include <cstdint>
#include <optional>

#include "support/own_heap.h"

namespace proflens {

// An object on a frame's evaluation stack: the iterator of a running `for`, or a value that the line uses.
// The stack's top is not stored anywhere, so the last of them may be what earlier instructions left.
struct Operand {
  uintptr_t address;
  Text type;  // empty for a class that was made at run time
  bool is_iterator;
  // An iterator's position, which rises with each item from no particular start; or a list's length.
  std::optional<int64_t> amount;
};

}  // namespace proflens

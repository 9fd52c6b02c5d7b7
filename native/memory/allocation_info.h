// What is known of a large block besides its size: where it came from, and what the program calls it.
#pragma once

#include <cstdint>
#include <vector>

#include "support/own_heap.h"
#include "support/shared.h"

namespace proflens {

constexpr int64_t kLargeSize = 64 << 10;
constexpr int kMaxDevices = 33;  // the CPU and its GPUs

struct SourceSpan {
  int line = -1, column = -1, end_line = -1, end_column = -1;
};

// Never changed once a block holds it, so that the checkpoint thread reads it with no lock.
struct AllocationInfo {
  SourceSpan expression;
  Text dtype;  // empty when the shape is unknown too
  std::vector<int64_t> shape;
  Text name;
  // A block that is renamed after a peak keeps the name that it had then, while that peak stands.
  Text name_at_peak;
  uint64_t peak_count = 0;
};

// The tensor that this thread is making, if any.
struct TensorInMaking {
  const int64_t* sizes;
  size_t dimensions;
  const char* dtype;
};

extern PROFLENS_THREAD_LOCAL const TensorInMaking* tensor_in_making;

struct Instruction {
  const void* code;  // null if the frame is not running
  int offset;
};

// Asked of the interpreter from inside an allocator, without the GIL, about this thread's own frames.
struct InfoHost {
  Instruction (*instruction_of)(const void* frame);
  SourceSpan (*span_of)(Instruction);
};

extern InfoHost info_host;

// The listed blocks that one line has allocated and that are still alive.
struct Tally {
  int64_t count = 0, bytes = 0;
};

// A time in which none of the watched blocks was freed.
struct PeakInterval {
  int device;
  int64_t high;  // never below the true highest level
  uint32_t line;
  uintptr_t freed;  // the watched block whose release ended it, or 0
};

}  // namespace proflens

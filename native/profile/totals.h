// What a recording adds up. Ids start at 1 and index the recording's arenas; 0 means none.
#pragma once

#include <limits>
#include <vector>

#include "platform/clock.h"
#include "support/own_heap.h"

namespace proflens {

enum class Owner : int { kLine, kFunction, kNode };

struct MemoryTotals {
  Owner owner;
  uint32_t owner_id;
  int device;
  MemoryTotals* next = nullptr;  // the same owner's, on the next device
  Shared<int64_t> allocated, net, peak, rise, reserved_peak;
};

template <typename T>
class SumOfSquares {
 public:
  void add(T value, T weight) { sum_ += value * value * weight; }
  double get() const { return sum_; }

 private:
  Shared<T> sum_;
};

// In 128 bits, because a trip through the floating-point unit would be a tenth of the cost of a call.
template <>
class SumOfSquares<Ticks> {
 public:
  PROFLENS_INLINE void add(Ticks value, Ticks weight) {
    __uint128_t sum = total() + __int128_t(value) * (value * weight);
    high_ = sum >> 64;
    low_ = sum;
  }
  double get() const { return total(); }

 private:
  PROFLENS_INLINE __uint128_t total() const { return __uint128_t(high_.get()) << 64 | low_.get(); }

  Shared<uint64_t> high_, low_;
};

template <typename T>
struct Stats {
  Shared<int64_t> samples;
  Shared<T> sum, min{std::numeric_limits<T>::max()}, max{std::numeric_limits<T>::lowest()};
  SumOfSquares<T> squares;

  PROFLENS_INLINE void add(T value, T weight = 1) {
    samples += 1;
    sum += value * weight;
    min.lower(value);
    max.raise(value);
    squares.add(value, weight);
  }
};

struct Source {
  uint32_t id;
  Text path;
  Text text;
  bool found = false;
};

enum class CallKind : int { kFunction, kRange, kNative };

// model/samples.py lists them in this order.
enum class Category : uint8_t { kThread, kUser, kLibrary, kImport, kCompile, kRange };

struct Label {
  uint32_t id;
  CallKind kind;
  Category category;
  bool library;
  bool opaque;  // functions below it get no nodes of their own
  Text name;
  Text file;
  int line;
};

struct Line {
  static constexpr Owner kOwner = Owner::kLine;
  Shared<int64_t> hits;
  int64_t look_at = 0;  // the hit at which the InspectionScheduler wants to see it
  Shared<Ticks> time, overhead;
  uint32_t id;
  int number;
  MemoryTotals* memory = nullptr;
  // Added to `time` and `overhead`, these give the part outside other measured lines.
  Shared<Ticks> self_correction, self_overhead_correction;
  Shared<Ticks> wait;
  Shared<uint32_t> function;
};

struct Function {
  static constexpr Owner kOwner = Owner::kFunction;
  uint32_t id, label, source;
  int first_line, last_line;
  bool claims_lines;                 // a def, which owns a line that it shares with its module or a lambda
  std::vector<Shared<Line*>> lines;  // from first_line on; null until hit
  Shared<int64_t> calls;
  Shared<Ticks> time, overhead;
  MemoryTotals* memory = nullptr;
};

// How calls are filed.
enum Scope : uint32_t { kMerged = 0, kFlat = 1, kTimeline = 2 };

struct Node {
  static constexpr Owner kOwner = Owner::kNode;
  uint64_t key;
  Shared<Node*> recent_child;
  uint32_t id, parent, label, scope;
  bool opaque;
  Shared<int64_t> count;
  Stats<Ticks> laps;
  Shared<Ticks> self, overhead, wait;
  MemoryTotals* memory = nullptr;
};

struct MetricTotals {
  uint32_t node;
  int metric;
  Stats<double> spread;
  Shared<double> weight;
};

#pragma pack(push, 4)
struct CallEvent {
  Ticks start, time;
  uint32_t node;
  uint32_t serial;
  uint32_t parent : 31, resumed : 1;
};
#pragma pack(pop)
static_assert(sizeof(CallEvent) == 28);

struct CallMemoryEvent {
  uint32_t serial, device;
  int64_t allocated, net, peak, rise;
};

struct CallMetricEvent {
  uint32_t serial, metric;
  double value;
};

}  // namespace proflens

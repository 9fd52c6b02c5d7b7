// Calls into native libraries, each filed under the Python line and call that made it.
//
// They come without the GIL, so they have a table of their own beside each recording, which the reader of
// the log joins to the call tree.
//
// What a thread without Python code asks of malloc, NCCL or torch.distributed is filed under the line that
// the recording's first thread is running. Its timed calls, and those of a Python thread that the recording
// has not seen, are under `(other threads)`.
#pragma once

#include <mutex>
#include <vector>

#include "profile/threads.h"
#include "profile/totals.h"
#include "support/flat_map.h"

namespace proflens {

class Recording;

// src/proflens/recorder/wrappers.py and storage/log_native.py list them in this order.
enum class Family : int { kMpi, kOpenMp, kMalloc, kNccl, kTorchCollective, kTorchWait };
constexpr int kFamilies = 6;
constexpr unsigned kWrappedOnRequest = (1u << int(Family::kTorchCollective)) - 1;

enum class Quantity : int { kBytes, kThreads, kImbalance };
constexpr int kQuantities = 3;

// Must live for ever. They are made at load time, or under the GIL.
struct NativeFunction {
  NativeFunction(Family family, std::string_view name);

  const Family family;
  const Text& name;
  const uint32_t id;
};

struct NativeTotals {
  enum Flags : uint32_t { kFlat = 1, kTooDeep = 2 };

  uint32_t function, node, line, flags;  // node 0 stands for the threads that the recording does not follow
  int64_t count = 0;
  Stats<Ticks> laps;
  int64_t open_laps = 0;
  uint64_t open_starts = 0;  // their sum, which may wrap around
  Stats<double> quantities[kQuantities];

  Ticks open_time(Ticks time) const { return Ticks(open_laps * uint64_t(time) - open_starts); }
};

class NativeCalls {
 public:
  struct Contents {
    std::vector<const NativeFunction*> functions;
    std::vector<NativeTotals> rows;
    Ticks time = 0;  // when they were read, or last changed
  };

  // The owner's lines are charged with what helper threads ask for.
  void open(Recording& recording, ThreadTracer& owner);
  void want(unsigned families);  // a bit for each
  bool wants_any(unsigned families) const { return families_ & families; }
  void stop();
  void discard();

  Contents contents();
  bool is_locked() { return lock_.try_lock() ? lock_.unlock(), false : true; }

 private:
  friend class NativeCall;

  struct Books {
    Contents contents;
    FlatMap<uint32_t> rows;  // positions from 1, by function and place
    FlatMap<bool> functions;
  };

  NativeTotals place_of(const NativeFunction& function);
  uint32_t row_of(const NativeFunction& function);

  SpinLock lock_;
  int slot_ = 0;
  Recording* recording_ = nullptr;  // null once it has stopped: a call may end after that
  ThreadTracer* owner_ = nullptr;
  uint32_t epoch_ = 0;
  unsigned families_ = 0;
  Books* books_ = nullptr;
};

// One call, counted in every recording that wants it. Any thread may add to it, at any later time.
class NativeCall {
 public:
  NativeCall() = default;
  explicit NativeCall(const NativeFunction& function);

  void add(Quantity quantity, int64_t value) const;  // a negative value is unknown, and left out
  bool is_recorded() const;                          // false once all its recordings have stopped

 private:
  friend class Lap;

  template <typename Change>
  void update(Change change) const;

  unsigned recordings_ = 0;
  bool blocks_ = false;  // its thread, until other ranks are ready
  struct {
    uint32_t epoch, row;
  } places_[kMaxRecordings] = {};
};

// Times a call while it lives. A checkpoint has the time so far, which shows where a process hangs.
class Lap {
 public:
  explicit Lap(const NativeCall& call);
  ~Lap();
  Lap(const Lap&) = delete;

  void leave_out(Ticks time) { left_out_ += time; }

 private:
  const NativeCall call_;
  Ticks start_ = 0, left_out_ = 0;
};

// Holds a value in a thread's variable for a scope; wrappers use it to count only the outermost call.
template <typename T>
class Holding {
 public:
  Holding(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Holding() { variable_ = before_; }
  Holding(const Holding&) = delete;

 private:
  T& variable_;
  const T before_;
};

}  // namespace proflens

// The live bytes of every device during one recording, kept from allocation events.
//
// Small blocks only move counters. Large ones, and all tensors, are also listed by address, which says
// who allocated what is alive at the peak. Any thread may call in, with or without the GIL, and says where
// it is: the tracker knows neither the tracer nor the sampler.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "memory/allocation_info.h"
#include "memory/curve.h"
#include "memory/uses.h"
#include "platform/clock.h"
#include "support/arena.h"
#include "support/flat_map.h"

namespace proflens {

constexpr size_t kListedSize = 4096;  // under tracing, heap blocks of this size or more are listed
constexpr int kCpu = 0;               // the CPU's place among a tracker's devices

// Where an allocation or a release comes from. Each id is 0 for none.
struct Site {
  uint32_t line = 0, node = 0;
  uint32_t run = 0;           // tells one run of the line from another
  Instruction instruction{};  // of that line's frame, for a large block
};

struct Block {
  int64_t size;
  uint64_t serial;  // addresses are reused; this orders blocks against the peak
  uint32_t line;
  Use use = Use::kOther;
  bool watched = false;    // its release ends a PeakInterval
  bool temporary = false;  // freed in the run of the line that allocated it
  uint32_t run = 0;
  std::shared_ptr<const AllocationInfo> info;  // only a large block has one
};

struct LiveBlock {
  uintptr_t address;
  int device;
  int64_t size;
  uint64_t serial;
  uint32_t line;
};

struct Census {
  struct Entry {
    int device;
    uint32_t line;
    Tally tally;
  };

  uint64_t serial;
  int64_t small_level;       // of the blocks that are not listed
  std::vector<Entry> lines;  // by device, and then by line
};

struct MemoryEvent {
  Ticks time;
  uint64_t address;
  int64_t size, level, reserved;
  uint32_t line, node;
  int64_t device;
};

// A live total, in three parts. Nothing says whether a small block is older than the recording, so
// those parts stop at zero: freeing old ones never hides a large block. Python's small objects change
// only under the GIL and need no locked instruction, which would cost more than the rest of counting them.
class Level {
 public:
  operator int64_t() const { return listed_ + small_.load(std::memory_order_relaxed) + under_gil_; }
  int64_t add_listed(int64_t change) { return listed_ += change, *this; }  // under the tracker's lock
  int64_t add_under_gil(int64_t change) {
    return under_gil_ = std::max<int64_t>(under_gil_ + change, 0), *this;
  }
  int64_t add_small(int64_t change) {
    int64_t total = small_.fetch_add(change, std::memory_order_relaxed) + change;
    if (PROFLENS_UNLIKELY(total < 0)) raise_maximum(small_, 0);
    return *this;
  }
  int64_t small() const { return small_.load(std::memory_order_relaxed); }
  void set(int64_t level) {
    listed_ = level;
    under_gil_ = 0;
    small_.store(0, std::memory_order_relaxed);
  }

 private:
  Shared<int64_t> listed_, under_gil_;
  std::atomic<int64_t> small_{0};
};

struct DeviceCounters {
  static constexpr int64_t kNoHigh = INT64_MIN;

  Shared<int> gpu{-1};  // the card's index
  Level level;
  std::atomic<int64_t> peak{0};
  // The highest levels since the last event of any thread.
  std::atomic<int64_t> high{kNoHigh};
  Shared<int64_t> high_under_gil;
  Shared<int64_t> reserved, reserved_high, reserved_peak;

  Shared<Ticks> peak_time;
  Shared<uint32_t> peak_line;
  Shared<uint64_t> peak_serial, peak_count;
  Shared<int64_t> drawn;  // the level last put on the curve

  // What threads without Python code (OpenMP, autograd) did since the owner's last event.
  std::atomic<int64_t> helper_allocated{0}, helper_net{0}, helper_high{0};

  bool has_helper_news() const {
    return helper_net.load(std::memory_order_relaxed) | helper_allocated.load(std::memory_order_relaxed);
  }
  bool has_news_without_gil() const {
    return has_helper_news() | (high.load(std::memory_order_relaxed) != kNoHigh);
  }
};

struct DeviceState {
  Curve curve;
  std::vector<Block> at_peak;  // the largest first
  uint64_t peak_count;
};

// It has a fixed size, because it is filled when no memory is left.
struct FailedRequest {
  int device;
  int64_t size, level, reserved;
  Ticks time;
  uint32_t line;
  size_t count;
  Block alive[200];  // the largest first
};

class AllocationTracker {
 public:
  struct Options {
    bool cpu, gpu;
    size_t max_events;  // 0 keeps none
  };

  void open(const Options& options, Ticks start);
  void stop();
  void discard();

  // Small blocks.
  PROFLENS_INLINE void count(int64_t change, uint32_t line) {
    DeviceCounters& counters = counters_[kCpu];
    int64_t level = counters.level.add_small(change);
    if (change > 0) climb(counters, level, line);
    draw_if_moved(counters, level, line);
  }

  PROFLENS_INLINE void count_under_gil(int64_t change, uint32_t line) {
    DeviceCounters& counters = counters_[kCpu];
    int64_t level = counters.level.add_under_gil(change);
    if (change > 0) {
      counters.high_under_gil = std::max(counters.high_under_gil.get(), level);
      if (raise_maximum(counters.peak, level)) mark_peak(counters, line);
    }
    draw_if_moved(counters, level, line);
  }

  // Returns the size of a block that was still listed there, because its release was not seen; or 0.
  int64_t add(uintptr_t address, int64_t size, const Site& site);
  std::optional<int64_t> remove(uintptr_t address, const Site& site);  // its size, if it was listed
  int64_t size_of(uintptr_t address);                                  // of a listed block on the CPU, or 0
  void map(uintptr_t start, size_t size, const Site& site);
  bool is_mapped(uintptr_t start, size_t size);                   // in any part
  int64_t unmap(uintptr_t start, size_t size, const Site& site);  // how much of it was counted
  // An event of a GPU's allocator, which knows its own totals. Returns the device, or -1 if it is not
  // counted.
  int report(int gpu, uintptr_t address, int64_t change, int64_t level, int64_t reserved, const Site& site);
  void fail(int gpu, int64_t size, const Site& site);  // a request was refused; -1 is the CPU

  int devices() const { return devices_.load(std::memory_order_acquire); }
  DeviceCounters& counters(int device) { return counters_[device]; }
  const Options& options() const { return options_; }
  DeviceState state(int device);
  std::vector<FailedRequest> failures();  // the latest few, oldest first
  bool is_locked() const { return lock_.is_held(); }
  const Arena<MemoryEvent, 4096>& events() const { return books_->events; }
  int64_t dropped_events() const { return dropped_events_; }

  // allocation_tracker_uses.cpp
  enum class Labelled { kNow, kAlready, kUnlisted };
  void turn_stage(Stage stage);
  Labelled label(uintptr_t address, Use use);
  Split split(int device);

  // allocation_tracker_info.cpp
  bool look_up(uintptr_t address, LiveBlock& found);
  std::shared_ptr<const AllocationInfo> info_of(uintptr_t address);  // null for none
  void name(uintptr_t address, const Text& name, const Text& dtype, const std::vector<int64_t>& shape);
  // The release of a watched block ends an interval. False, and no longer watched, if its serial differs.
  bool watch(uintptr_t address, uint64_t serial);
  std::vector<PeakInterval> end_intervals(uint32_t line);  // those since the last call
  // The live blocks of a line; for line 0, the large ones that have no name.
  std::vector<LiveBlock> born_after(uint64_t serial, uint32_t line);
  Census census();
  int64_t small_level();
  uint64_t newest_serial() const { return serial_; }
  uint64_t newest_large() const { return newest_large_; }

  Shared<int> pending_inspections;         // how many more line events the inspector wants to see
  Shared<int64_t> alarm_level{INT64_MAX};  // passing it on the CPU calls `on_alarm`, once
  static void (*on_alarm)();

 private:
  static constexpr int64_t kDrawnStep = 64 << 10;

  struct DeviceBook {
    FlatMap<Block> live;
    Curve curve;
    // With the older blocks still live, these are the blocks at the peak: no copy is ever made there.
    std::vector<Block> freed_since_peak;
    uint64_t peak_count = 0;  // the peak that the list belongs to

    int64_t released = 0, most_released = 0;  // by the open backward pass, and by any
    std::vector<Tally> tallies;               // by line
    int64_t listed_bytes = 0;
    int64_t high = 0;  // of the open stretch
    uint32_t high_line = 0;
    uint64_t peak_count_at_turn = 0;

    void tally(const Block& block, int sign) {
      if (PROFLENS_UNLIKELY(block.line >= tallies.size())) tallies.resize(block.line + 1);
      tallies[block.line].count += sign;
      tallies[block.line].bytes += sign * block.size;
      listed_bytes += sign * block.size;
    }
  };

  struct Books {
    DeviceBook devices[kMaxDevices];
    UseClock uses;
    std::map<uintptr_t, size_t> mappings;
    Arena<MemoryEvent, 4096> events;
    FlatMap<SourceSpan> spans;                             // by line and bytecode offset
    FlatMap<std::shared_ptr<const AllocationInfo>> infos;  // unnamed ones, by a hash of all that they say
    std::vector<PeakInterval> intervals;
    FailedRequest failures[3];  // a ring
    size_t failure_count = 0;
  };

  PROFLENS_INLINE void climb(DeviceCounters& counters, int64_t level, uint32_t line) {
    if (raise_maximum(counters.high, level) && raise_maximum(counters.peak, level)) mark_peak(counters, line);
  }

  PROFLENS_INLINE void draw_if_moved(const DeviceCounters& counters, int64_t level, uint32_t line) {
    if (PROFLENS_UNLIKELY(std::abs(level - counters.drawn) >= kDrawnStep)) draw_counted(line);
  }

  void mark_peak(DeviceCounters& counters, uint32_t line);
  void draw_counted(uint32_t line);

  // These need `lock_`.
  int64_t add_on_cpu(uintptr_t address, int64_t size, const Site& site);
  void remove_on_cpu(uintptr_t address, const Block& block, const Site& site);
  void list(int device, uintptr_t address, int64_t size, const Site& site);
  void retire(int device, uintptr_t address, const Block& block, const Site& site);
  void draw(int device, Ticks time, int64_t level, uint32_t line);
  void describe(Block& block, const Site& site);
  void end_interval(int device, uintptr_t freed);
  Block* find(uintptr_t address, int& device);
  void log(int device, uintptr_t address, int64_t change, int64_t level, const Site& site);
  int find_device(int gpu);

  Options options_{};
  Ticks start_ = 0;
  DeviceCounters counters_[kMaxDevices];
  std::atomic<int> devices_{1};
  Shared<uint64_t> serial_, newest_large_;
  Shared<int64_t> dropped_events_;

  SpinLock lock_;
  bool open_ = false;  // a hook may arrive just after the recording has stopped
  Books* books_ = nullptr;
};

}  // namespace proflens

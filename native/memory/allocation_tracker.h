// The live bytes of every device during one recording, kept from allocation events.
//
// Small blocks only move counters. Large ones, and all tensors, are also listed by address, which says
// who allocated what is alive at the peak. Any thread may call in, with or without the GIL.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "memory/allocation_info.h"
#include "memory/curve.h"
#include "memory/uses.h"
#include "profile/threads.h"
#include "support/arena.h"
#include "support/flat_map.h"

namespace proflens {

constexpr size_t kListedSize = 4096;  // heap blocks of this size or more are listed
constexpr int kCpu = 0;               // the CPU's place among a tracker's devices

struct Block {
  int64_t size;
  uint64_t serial;  // addresses are reused; this orders blocks against the peak
  uint32_t line;
  Use use = Use::kOther;
  bool watched = false;                        // its release ends a PeakInterval
  bool temporary = false;                      // freed in the run of the line that allocated it
  uint32_t hit = 0;                            // which run of the story's line that was; it may wrap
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

struct OpenFrame;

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
    Ticks allocation_cost;
  };

  static AllocationTracker all[kMaxRecordings];
  static std::atomic<unsigned> counting_cpu, counting_gpu;  // a bit for each tracker

  template <typename Visit>
  static PROFLENS_INLINE void each(const std::atomic<unsigned>& counting, Visit visit) {
    unsigned mask = counting.load(std::memory_order_acquire);
    // With the usual, single tracker, every address in an inlined visit is a constant.
    PROFLENS_LIKELY(mask == 1) ? void(visit(all[0])) : each_of(mask, visit);
  }

  // The owner's lines are charged with what helper threads allocate.
  void open(uint32_t epoch, const Options& options, ThreadCounters& owner, Ticks start);
  void stop();
  void discard();
  static void forget_all_after_fork();

  PROFLENS_INLINE void count(int64_t change) {
    DeviceCounters& counters = counters_[kCpu];
    uint32_t line = charge(kCpu, change).line;
    int64_t level = counters.level.add_small(change);
    if (change > 0) climb(counters, level, line);
    draw_if_moved(counters, level, line);
  }

  PROFLENS_INLINE void count_under_gil(int64_t change) {
    DeviceCounters& counters = counters_[kCpu];
    uint32_t line = charge(kCpu, change).line;
    int64_t level = counters.level.add_under_gil(change);
    if (change > 0) {
      counters.high_under_gil = std::max(counters.high_under_gil.get(), level);
      if (raise_maximum(counters.peak, level)) mark_peak(counters, line);
    }
    draw_if_moved(counters, level, line);
  }

  void add(const void* address, int64_t size);
  bool remove(const void* address);                         // false if it is not listed
  void remove_older(int64_t size) { charge(kCpu, -size); }  // a block that the live total never held
  void map(uintptr_t start, size_t size);
  bool unmap(uintptr_t start, size_t size);  // false if nothing there was counted
  // An event of a GPU's allocator, which knows its own totals. A null address only moves them;
  // `churn` is what a poller knows was also allocated and freed again. With `for_owner`, this thread
  // works for the owner's running line even while it runs Python code, as autograd's threads do.
  void report(int gpu, const void* address, int64_t change, int64_t level, int64_t reserved,
              int64_t churn = 0, bool for_owner = false);

  void fail(int gpu, int64_t size, bool for_owner = false);  // a request was refused; -1 is the CPU

  int devices() const { return devices_.load(std::memory_order_acquire); }
  DeviceCounters& counters(int device) { return counters_[device]; }
  const Options& options() const { return options_; }
  bool is_owner(const ThreadCounters& share) const { return &share == owner_; }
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
  void name(uintptr_t address, const Text& name, const Text& dtype, const std::vector<int64_t>& shape);
  // Returns the stretches since the last call, and watches these blocks from now on.
  std::vector<PeakInterval> turn_stretch(const std::vector<uintptr_t>& watched, uint32_t line);
  // The live blocks of a line; for line 0, the large ones that have no name.
  std::vector<LiveBlock> born_after(uint64_t serial, uint32_t line);
  Census census();
  int64_t small_level();
  uint64_t newest_large() const { return newest_large_; }

  Shared<int>
      pending_inspections;  // how many more lines deserve a look, because a large block made a new peak
  Shared<int64_t> alarm_level{INT64_MAX};  // passing it on the CPU calls `on_alarm`, once
  static void (*on_alarm)();

 private:
  static constexpr int64_t kDrawnStep = 64 << 10;

  template <typename Visit>
  static __attribute__((noinline)) void each_of(unsigned mask, Visit visit) {
    for (; mask; mask &= mask - 1) visit(all[__builtin_ctz(mask)]);
  }

  struct Place {
    uint32_t line, node;
  };

  struct DeviceBook {
    FlatMap<Block> live;
    Curve curve;
    // With the older blocks still live, these are the blocks at the peak: no copy is ever made there.
    std::vector<Block> freed_since_peak;
    uint64_t peak_count = 0;  // the peak that the list belongs to

    int64_t released = 0, most_released = 0;  // by the open backward pass, and by any
    std::vector<Tally> tallies;               // by line
    int64_t listed_bytes = 0, inspected_at = 0;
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
    std::vector<uintptr_t> watched;
    std::vector<PeakInterval> intervals;
    FailedRequest failures[3];  // a ring
    size_t failure_count = 0;
  };

  PROFLENS_INLINE Place charge(int device, int64_t change) {
    if (Thread* thread = locals.thread) {
      ThreadCounters& share = thread->counters[this - all];
      if (PROFLENS_LIKELY(share.epoch == epoch_ && (share.line | share.node))) {
        share.accounts[device].add(change);
        if (change > 0) share.overhead += allocation_cost_;
        return {share.line, share.node};
      }
    }
    return charge_helper(device, change);
  }

  PROFLENS_INLINE void climb(DeviceCounters& counters, int64_t level, uint32_t line) {
    if (raise_maximum(counters.high, level) && raise_maximum(counters.peak, level)) mark_peak(counters, line);
  }

  PROFLENS_INLINE void draw_if_moved(const DeviceCounters& counters, int64_t level, uint32_t line) {
    if (PROFLENS_UNLIKELY(std::abs(level - counters.drawn) >= kDrawnStep)) draw_counted(line);
  }

  Place charge_helper(int device, int64_t change);
  Place charge_owner(int device, int64_t change);
  Place charge_both(int device, int64_t change);
  void mark_peak(DeviceCounters& counters, uint32_t line);
  void draw_counted(uint32_t line);

  // These need `lock_`.
  void add_on_cpu(uintptr_t address, int64_t size);
  void remove_on_cpu(uintptr_t address, const Block& block);
  void list(int device, uintptr_t address, int64_t size, uint32_t line);
  void retire(int device, uintptr_t address, const Block& block);
  void draw(int device, Ticks time, int64_t level, uint32_t line);
  const OpenFrame* running_frame() const;
  void describe(int device, Block& block);
  bool dies_where_it_was_born(const Block& block) const;
  void end_interval(int device, uintptr_t freed);
  Block* find(uintptr_t address, int& device);
  void log(int device, uintptr_t address, int64_t change, int64_t level, Place place);
  int find_device(int gpu);

  Shared<uint32_t> epoch_;
  Shared<Ticks> allocation_cost_;
  Shared<ThreadCounters*> owner_;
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

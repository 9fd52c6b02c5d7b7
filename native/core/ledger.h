// The live bytes of every device during one recording, kept from allocation events.
//
// Small blocks only move counters. Large ones, and all tensors, are also listed by address, which says
// who allocated what is alive at the peak. Any thread may call in, with or without the GIL.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "core/arena.h"
#include "core/curve.h"
#include "core/flat_map.h"
#include "core/threads.h"

namespace proflens {

constexpr size_t kListedSize = 4096;  // heap blocks of this size or more are listed
constexpr int kCpu = 0;               // the CPU's place among a ledger's devices

struct Block {
  int64_t size;
  uint64_t serial;  // addresses are reused; this orders blocks against the peak
  uint32_t line;
};

struct MemoryEvent {
  Ticks time;
  uint64_t address;
  int64_t size, level, reserved;
  uint32_t line, node;
  int64_t device;
};

struct Gauge {
  Shared<int> gpu{-1};  // the card's index
  std::atomic<int64_t> level{0}, peak{0};
  std::atomic<int64_t> high{0};  // since the last event of any thread
  Shared<int64_t> reserved, reserved_high, reserved_peak;

  Shared<Ticks> peak_time;
  Shared<uint32_t> peak_line;
  Shared<uint64_t> peak_serial, peak_count;
  Shared<int64_t> drawn;  // the level last put on the curve

  // What threads without Python code (OpenMP, autograd) did since the owner's last event.
  std::atomic<int64_t> helper_allocated{0}, helper_net{0}, helper_high{0};
};

struct DeviceState {
  Curve curve;
  std::vector<Block> at_peak;  // the largest first
};

class Ledger {
 public:
  struct Options {
    bool cpu, gpu;
    size_t max_events;  // 0 keeps none
    Ticks allocation_cost;
  };

  static Ledger all[kMaxRecordings];
  static std::atomic<unsigned> counting_cpu, counting_gpu;  // a bit for each ledger

  template <typename Visit>
  static PROFLENS_INLINE void each(const std::atomic<unsigned>& counting, Visit visit) {
    for (unsigned mask = counting.load(std::memory_order_acquire); mask; mask &= mask - 1) {
      visit(all[__builtin_ctz(mask)]);
    }
  }

  // The owner's lines are charged with what helper threads allocate.
  void open(uint32_t epoch, const Options& options, Share& owner, Ticks start);
  void stop();
  void discard();
  static void forget_all_after_fork();

  PROFLENS_INLINE void count(int64_t change) {
    Gauge& gauge = gauges_[kCpu];
    uint32_t line = charge(kCpu, change).line;
    int64_t level = gauge.level.fetch_add(change, std::memory_order_relaxed) + change;
    if (change > 0) climb(gauge, level, line);
    if (PROFLENS_UNLIKELY(std::abs(level - gauge.drawn) >= kDrawnStep)) draw_counted();
  }

  void add(const void* address, int64_t size);
  bool remove(const void* address);                         // false if it is not listed
  void remove_older(int64_t size) { charge(kCpu, -size); }  // a block that the live total never held
  void map(uintptr_t start, size_t size);
  bool unmap(uintptr_t start, size_t size);  // false if nothing there was counted
  // An event of a GPU's allocator, which knows its own totals. A null address only moves them;
  // `churn` is what a poller knows was also allocated and freed again.
  void report(int gpu, const void* address, int64_t change, int64_t level, int64_t reserved,
              int64_t churn = 0);

  int devices() const { return devices_.load(std::memory_order_acquire); }
  Gauge& gauge(int device) { return gauges_[device]; }
  const Options& options() const { return options_; }
  bool is_owner(const Share& share) const { return &share == owner_; }
  DeviceState state(int device);
  bool is_locked() { return lock_.try_lock() ? lock_.unlock(), false : true; }
  const Arena<MemoryEvent, 4096>& events() const { return books_->events; }
  int64_t dropped_events() const { return dropped_events_; }

  Shared<int64_t> alarm_level{INT64_MAX};  // passing it on the CPU calls `on_alarm`, once
  static void (*on_alarm)();

 private:
  static constexpr int64_t kDrawnStep = 64 << 10;

  struct Place {
    uint32_t line, node;
  };

  struct DeviceBook {
    FlatMap<Block> live;
    Curve curve;
    // With the older blocks still live, these are the blocks at the peak: no copy is ever made there.
    std::vector<Block> freed_since_peak;
    uint64_t peak_count = 0;  // the peak that the list belongs to
  };

  struct Books {
    DeviceBook devices[kMaxDevices];
    std::map<uintptr_t, size_t> mappings;
    Arena<MemoryEvent, 4096> events;
  };

  PROFLENS_INLINE Place charge(int device, int64_t change) {
    if (Thread* thread = locals.thread) {
      Share& share = thread->shares[this - all];
      if (PROFLENS_LIKELY(share.epoch == epoch_ && (share.line | share.node))) {
        share.accounts[device].add(change);
        if (change > 0) share.overhead += allocation_cost_;
        return {share.line, share.node};
      }
    }
    return charge_helper(device, change);
  }

  PROFLENS_INLINE void climb(Gauge& gauge, int64_t level, uint32_t line) {
    if (raise_maximum(gauge.high, level) && raise_maximum(gauge.peak, level)) mark_peak(gauge, line);
  }

  Place charge_helper(int device, int64_t change);
  void mark_peak(Gauge& gauge, uint32_t line);
  void draw_counted();

  // These need `lock_`.
  void add_on_cpu(uintptr_t address, int64_t size);
  void remove_on_cpu(uintptr_t address, const Block& block);
  void list(int device, uintptr_t address, int64_t size, uint32_t line);
  void retire(int device, const Block& block);
  void draw(int device, Ticks time, int64_t level);
  void log(int device, uintptr_t address, int64_t change, int64_t level, Place place);
  int find_device(int gpu);

  Shared<uint32_t> epoch_;
  Shared<Ticks> allocation_cost_;
  Shared<Share*> owner_;
  Options options_{};
  Ticks start_ = 0;
  Gauge gauges_[kMaxDevices];
  std::atomic<int> devices_{1};
  Shared<uint64_t> serial_;
  Shared<int64_t> dropped_events_;

  SpinLock lock_;
  bool open_ = false;  // a hook may arrive just after the recording has stopped
  Books* books_ = nullptr;
};

}  // namespace proflens

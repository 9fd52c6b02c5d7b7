#include "memory/allocation_tracker.h"

#include <algorithm>
#include <new>

namespace proflens {

AllocationTracker AllocationTracker::all[kMaxRecordings];
std::atomic<unsigned> AllocationTracker::counting_cpu{0}, AllocationTracker::counting_gpu{0};
void (*AllocationTracker::on_alarm)() = nullptr;

namespace {

constexpr size_t kBlocksKeptAtPeak = 200;

bool is_larger(const Block& a, const Block& b) {
  return a.size != b.size ? a.size > b.size : a.serial < b.serial;
}

void reset(DeviceCounters& counters) {
  for (auto* counter :
       {&counters.peak, &counters.helper_allocated, &counters.helper_net, &counters.helper_high}) {
    counter->store(0, std::memory_order_relaxed);
  }
  counters.level.set(0);
  counters.high = DeviceCounters::kNoHigh;
  counters.high_under_gil = 0;
  counters.reserved = counters.reserved_high = counters.reserved_peak = counters.drawn = counters.peak_time =
      0;
  counters.peak_serial = counters.peak_count = 0;
  counters.peak_line = 0;
  counters.gpu = -1;
}

}  // namespace

void AllocationTracker::open(uint32_t epoch, const Options& options, ThreadCounters& owner, Ticks start) {
  std::lock_guard guard(lock_);
  epoch_ = epoch;
  options_ = options;
  allocation_cost_ = options.allocation_cost;
  owner_ = &owner;
  start_ = start;
  serial_ = newest_large_ = 0;
  pending_inspections = 0;
  dropped_events_ = 0;
  alarm_level = INT64_MAX;
  for (DeviceCounters& counters : counters_) reset(counters);
  devices_ = 1;
  books_ = new Books;
  open_ = true;
  if (options.cpu) draw(kCpu, start, 0, 0);
  if (options.cpu) counting_cpu |= 1u << (this - all);
  if (options.gpu) counting_gpu |= 1u << (this - all);
}

void AllocationTracker::stop() {
  counting_cpu &= ~(1u << (this - all));
  counting_gpu &= ~(1u << (this - all));
  std::lock_guard guard(lock_);
  open_ = false;
}

void AllocationTracker::discard() {
  std::lock_guard guard(lock_);
  delete books_;
  books_ = nullptr;
}

// Another thread may have been changing a tracker at the fork, so the child takes none of it.
void AllocationTracker::forget_all_after_fork() {
  counting_cpu = counting_gpu = 0;
  for (AllocationTracker& tracker : all) new (&tracker) AllocationTracker;
}

AllocationTracker::Place AllocationTracker::charge_helper(int device, int64_t change) {
  if (host.runs_python()) return {0, 0};  // an unmeasured thread of the program's own
  return charge_owner(device, change);
}

// As on the CPU, where a line that a backward pass runs is inside the line that started the pass.
AllocationTracker::Place AllocationTracker::charge_both(int device, int64_t change) {
  if (!host.runs_python()) return charge_owner(device, change);
  Place own = charge(device, change), waiting = charge_owner(device, change);
  return own.line ? own : waiting;
}

AllocationTracker::Place AllocationTracker::charge_owner(int device, int64_t change) {
  DeviceCounters& counters = counters_[device];
  int64_t net = counters.helper_net.fetch_add(change, std::memory_order_relaxed) + change;
  if (change > 0) {
    counters.helper_allocated.fetch_add(change, std::memory_order_relaxed);
    raise_maximum(counters.helper_high, net);
  }
  return {owner_->line, owner_->node};
}

void AllocationTracker::mark_peak(DeviceCounters& counters, uint32_t line) {
  counters.peak_time = now();
  counters.peak_line = line;
  counters.peak_serial = serial_;
  counters.peak_count += 1;
}

void AllocationTracker::draw_counted(uint32_t line) {
  std::lock_guard guard(lock_);
  if (open_) draw(kCpu, now(), counters_[kCpu].level, line);
}

void AllocationTracker::add(const void* address, int64_t size) {
  std::lock_guard guard(lock_);
  if (open_) add_on_cpu(uintptr_t(address), size);
}

bool AllocationTracker::remove(const void* address) {
  std::lock_guard guard(lock_);
  Block block;
  if (!open_ || !books_->devices[kCpu].live.take(uintptr_t(address), block)) return false;
  remove_on_cpu(uintptr_t(address), block);
  return true;
}

void AllocationTracker::map(uintptr_t start, size_t size) {
  std::lock_guard guard(lock_);
  if (!open_) return;
  books_->mappings[start] = size;
  add_on_cpu(start, size);
}

bool AllocationTracker::unmap(uintptr_t start, size_t size) {
  std::lock_guard guard(lock_);
  if (!open_) return false;
  auto& mappings = books_->mappings;
  FlatMap<Block>& live = books_->devices[kCpu].live;
  uintptr_t end = start + size;
  auto next = mappings.upper_bound(start);
  if (next != mappings.begin()) --next;
  bool counted = false;
  while (next != mappings.end() && next->first < end) {
    auto mapping = next++;
    uintptr_t first = mapping->first, last = first + mapping->second;
    if (last <= start) continue;
    mappings.erase(mapping);
    Block block;
    if (!live.take(first, block)) continue;
    auto keep = [&](uintptr_t from, uintptr_t to) {
      if (from >= to) return;
      mappings[from] = to - from;
      live[from] = {int64_t(to - from), block.serial, block.line, block.use};
      block.size -= to - from;
      books_->devices[kCpu].tallies[block.line].count += 1;
    };
    keep(first, start);
    keep(end, last);
    remove_on_cpu(std::max(first, start), block);
    counted = true;
  }
  return counted;
}

void AllocationTracker::report(int gpu, const void* address, int64_t change, int64_t level, int64_t reserved,
                               int64_t churn, bool for_owner) {
  std::lock_guard guard(lock_);
  int device = open_ ? find_device(gpu) : -1;
  if (device < 0) return;
  DeviceCounters& counters = counters_[device];
  Place place = for_owner ? charge_both(device, change) : charge(device, change);
  if (churn) this_thread().counters[this - all].accounts[device].allocated += churn;
  Block block;
  if (address && change > 0) list(device, uintptr_t(address), change, place.line);
  if (address && change < 0 && books_->devices[device].live.take(uintptr_t(address), block)) {
    retire(device, uintptr_t(address), block);
  }
  counters.level.set(level);
  counters.reserved = reserved;
  counters.reserved_high.raise(reserved);
  counters.reserved_peak.raise(reserved);
  // A first event that is a free shows how high the level stood before it.
  climb(counters, change < 0 ? level - change : level, place.line);
  log(device, uintptr_t(address), change, level, place);
}

DeviceState AllocationTracker::state(int device) {
  DeviceState state;
  {
    std::lock_guard guard(lock_);
    DeviceBook& book = books_->devices[device];
    DeviceCounters& counters = counters_[device];
    state.peak_count = counters.peak_count;
    state.curve = book.curve;
    state.curve.touch(counters.peak_time - start_, counters.peak);
    if (book.peak_count == counters.peak_count) state.at_peak = book.freed_since_peak;
    book.live.each([&](uint64_t, const Block& block) {
      if (block.serial <= counters.peak_serial) state.at_peak.push_back(block);
    });
  }
  std::vector<Block>& blocks = state.at_peak;
  size_t kept = std::min(blocks.size(), kBlocksKeptAtPeak);
  std::partial_sort(blocks.begin(), blocks.begin() + kept, blocks.end(), is_larger);
  blocks.resize(kept);
  return state;
}

void AllocationTracker::fail(int gpu, int64_t size, bool for_owner) {
  std::lock_guard guard(lock_);
  int device = !open_ ? -1 : gpu < 0 ? kCpu : find_device(gpu);
  if (device < 0) return;
  FailedRequest& failure = books_->failures[books_->failure_count++ % std::size(books_->failures)];
  Place place = for_owner ? charge_both(device, 0) : charge(device, 0);
  failure = {device, size, counters_[device].level, counters_[device].reserved, now(), place.line};
  Block* heap = failure.alive;  // with the smallest on top
  books_->devices[device].live.each([&](uint64_t, const Block& block) {
    if (failure.count == std::size(failure.alive)) {
      if (!is_larger(block, *heap)) return;
      std::pop_heap(heap, heap + failure.count--, is_larger);
    }
    heap[failure.count++] = block;
    std::push_heap(heap, heap + failure.count, is_larger);
  });
  std::sort_heap(heap, heap + failure.count, is_larger);
}

std::vector<FailedRequest> AllocationTracker::failures() {
  std::lock_guard guard(lock_);
  std::vector<FailedRequest> found;
  size_t end = books_->failure_count, ring = std::size(books_->failures);
  for (size_t i = end - std::min(end, ring); i < end; ++i) found.push_back(books_->failures[i % ring]);
  return found;
}

void AllocationTracker::add_on_cpu(uintptr_t address, int64_t size) {
  Block missed;  // freed by a caller that is not patched
  if (books_->devices[kCpu].live.take(address, missed)) remove_on_cpu(address, missed);
  DeviceCounters& counters = counters_[kCpu];
  Place place = charge(kCpu, size);
  list(kCpu, address, size, place.line);
  int64_t level = counters.level.add_listed(size);
  climb(counters, level, place.line);
  log(kCpu, address, size, level, place);
}

void AllocationTracker::remove_on_cpu(uintptr_t address, const Block& block) {
  retire(kCpu, address, block);
  int64_t level = counters_[kCpu].level.add_listed(-block.size);
  log(kCpu, address, -block.size, level, charge(kCpu, -block.size));
}

void AllocationTracker::list(int device, uintptr_t address, int64_t size, uint32_t line) {
  serial_ += 1;
  DeviceBook& book = books_->devices[device];
  Block& block = book.live[address] = {size, serial_, line, books_->uses.of_newborn()};
  book.tally(block, 1);
  if (size >= kLargeSize) describe(device, block);
}

void AllocationTracker::retire(int device, uintptr_t address, const Block& block) {
  DeviceBook& book = books_->devices[device];
  const DeviceCounters& counters = counters_[device];
  book.tally(block, -1);
  if (PROFLENS_UNLIKELY(block.watched)) end_interval(device, address);
  bool released = books_->uses.releases(block.use, block.serial);
  if (released) book.released += block.size;
  if (block.serial > counters.peak_serial) return;
  if (book.peak_count != counters.peak_count) book.freed_since_peak.clear();
  book.peak_count = counters.peak_count;
  book.freed_since_peak.push_back(block);
  book.freed_since_peak.back().use =
      released ? Use::kActivation : books_->uses.so_far(block.use, block.serial);
  if (block.info) book.freed_since_peak.back().temporary = dies_where_it_was_born(block);
}

void AllocationTracker::draw(int device, Ticks time, int64_t level, uint32_t line) {
  if (DeviceBook& book = books_->devices[device]; level > book.high) book.high = level, book.high_line = line;
  counters_[device].drawn = level;
  books_->devices[device].curve.add(time - start_, level, counters_[device].reserved);
  if (device == kCpu && level > alarm_level) {
    alarm_level = INT64_MAX;
    on_alarm();
  }
}

void AllocationTracker::log(int device, uintptr_t address, int64_t change, int64_t level, Place place) {
  Ticks time = now();
  draw(device, time, level, place.line);
  if (!options_.max_events || !address) return;
  if (books_->events.size() >= options_.max_events) return dropped_events_ += 1;
  books_->events.append([&](MemoryEvent& event) {
    event = {time, address, change, level, counters_[device].reserved, place.line, place.node, device};
  });
}

int AllocationTracker::find_device(int gpu) {
  int count = devices();
  for (int device = 1; device < count; ++device) {
    if (counters_[device].gpu == gpu) return device;
  }
  if (count == kMaxDevices) return -1;
  counters_[count].gpu = gpu;
  devices_.store(count + 1, std::memory_order_release);
  return count;
}

}  // namespace proflens

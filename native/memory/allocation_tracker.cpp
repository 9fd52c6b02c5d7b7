#include "memory/allocation_tracker.h"

#include <algorithm>

namespace proflens {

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

void AllocationTracker::open(const Options& options, Ticks start) {
  std::lock_guard guard(lock_);
  options_ = options;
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
}

void AllocationTracker::stop() {
  std::lock_guard guard(lock_);
  open_ = false;
}

void AllocationTracker::discard() {
  std::lock_guard guard(lock_);
  delete books_;
  books_ = nullptr;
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

int64_t AllocationTracker::add(uintptr_t address, int64_t size, const Site& site) {
  std::lock_guard guard(lock_);
  return open_ ? add_on_cpu(address, size, site) : 0;
}

std::optional<int64_t> AllocationTracker::remove(uintptr_t address, const Site& site) {
  std::lock_guard guard(lock_);
  Block block;
  if (!open_ || !books_->devices[kCpu].live.take(address, block)) return {};
  remove_on_cpu(address, block, site);
  return block.size;
}

int64_t AllocationTracker::size_of(uintptr_t address) {
  std::lock_guard guard(lock_);
  const Block* block = open_ ? books_->devices[kCpu].live.find(address) : nullptr;
  return block ? block->size : 0;
}

void AllocationTracker::map(uintptr_t start, size_t size, const Site& site) {
  std::lock_guard guard(lock_);
  if (!open_) return;
  books_->mappings[start] = size;
  add_on_cpu(start, size, site);
}

bool AllocationTracker::is_mapped(uintptr_t start, size_t size) {
  std::lock_guard guard(lock_);
  if (!open_) return false;
  auto last = books_->mappings.lower_bound(start + size);
  return last != books_->mappings.begin() && (--last, last->first + last->second > start);
}

int64_t AllocationTracker::unmap(uintptr_t start, size_t size, const Site& site) {
  std::lock_guard guard(lock_);
  if (!open_) return 0;
  auto& mappings = books_->mappings;
  FlatMap<Block>& live = books_->devices[kCpu].live;
  uintptr_t end = start + size;
  auto next = mappings.upper_bound(start);
  if (next != mappings.begin()) --next;
  int64_t counted = 0;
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
    remove_on_cpu(std::max(first, start), block, site);
    counted += block.size;
  }
  return counted;
}

int AllocationTracker::report(int gpu, uintptr_t address, int64_t change, int64_t level, int64_t reserved,
                              const Site& site) {
  std::lock_guard guard(lock_);
  int device = open_ ? find_device(gpu) : -1;
  if (device < 0) return -1;
  DeviceCounters& counters = counters_[device];
  Block block;
  if (address && change > 0) list(device, address, change, site);
  if (address && change < 0 && books_->devices[device].live.take(address, block))
    retire(device, address, block, site);
  counters.level.set(level);
  counters.reserved = reserved;
  counters.reserved_high.raise(reserved);
  counters.reserved_peak.raise(reserved);
  // A first event that is a free shows how high the level stood before it.
  climb(counters, change < 0 ? level - change : level, site.line);
  log(device, address, change, level, site);
  return device;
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

void AllocationTracker::fail(int gpu, int64_t size, const Site& site) {
  std::lock_guard guard(lock_);
  int device = !open_ ? -1 : gpu < 0 ? kCpu : find_device(gpu);
  if (device < 0) return;
  FailedRequest& failure = books_->failures[books_->failure_count++ % std::size(books_->failures)];
  failure = {device, size, counters_[device].level, counters_[device].reserved, now(), site.line};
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

int64_t AllocationTracker::add_on_cpu(uintptr_t address, int64_t size, const Site& site) {
  Block missed{};  // freed by a caller that is not patched
  if (books_->devices[kCpu].live.take(address, missed)) remove_on_cpu(address, missed, site);
  DeviceCounters& counters = counters_[kCpu];
  list(kCpu, address, size, site);
  int64_t level = counters.level.add_listed(size);
  climb(counters, level, site.line);
  log(kCpu, address, size, level, site);
  return missed.size;
}

void AllocationTracker::remove_on_cpu(uintptr_t address, const Block& block, const Site& site) {
  retire(kCpu, address, block, site);
  int64_t level = counters_[kCpu].level.add_listed(-block.size);
  log(kCpu, address, -block.size, level, site);
}

void AllocationTracker::list(int device, uintptr_t address, int64_t size, const Site& site) {
  serial_ += 1;
  DeviceBook& book = books_->devices[device];
  Block& block = book.live[address] = {size, serial_, site.line, books_->uses.of_newborn()};
  book.tally(block, 1);
  if (size >= kLargeSize) describe(block, site);
}

void AllocationTracker::retire(int device, uintptr_t address, const Block& block, const Site& site) {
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
  book.freed_since_peak.back().temporary = block.run && block.run == site.run && block.line == site.line;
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

void AllocationTracker::log(int device, uintptr_t address, int64_t change, int64_t level, const Site& site) {
  Ticks time = now();
  draw(device, time, level, site.line);
  if (!options_.max_events || !address) return;
  if (books_->events.size() >= options_.max_events) return dropped_events_ += 1;
  books_->events.append([&](MemoryEvent& event) {
    event = {time, address, change, level, counters_[device].reserved, site.line, site.node, device};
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

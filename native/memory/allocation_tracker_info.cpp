// The tracker's part in explaining memory: what is known of large blocks, and the highs between looks.
#include "memory/allocation_tracker.h"
#include "support/hash.h"

namespace proflens {

PROFLENS_THREAD_LOCAL const TensorInMaking* tensor_in_making;
InfoHost info_host;

namespace {

constexpr size_t kMostInfos = 4096;

uint64_t key_of(uint64_t place, const TensorInMaking* tensor) {
  uint64_t hash = mixed(0, place);
  for (size_t i = 0; tensor && i < tensor->dimensions; ++i) hash = mixed(hash, tensor->sizes[i]);
  return hash_of({hash, tensor ? uintptr_t(tensor->dtype) : 0});
}

}  // namespace

void AllocationTracker::describe(Block& block, const Site& site) {
  Instruction at = site.instruction;
  const TensorInMaking* tensor = std::exchange(tensor_in_making, nullptr);
  uint64_t place = uint64_t(site.line) << 32 | uint32_t(at.code ? at.offset : -1);

  // A loop's blocks share these. New ones would cost time, and fragment the program's heap.
  if (books_->infos.size() >= kMostInfos) books_->infos = {};
  std::shared_ptr<const AllocationInfo>& info = books_->infos[key_of(place, tensor)];
  if (!info) {
    auto made = std::make_shared<AllocationInfo>();
    if (at.code) {
      SourceSpan& span = books_->spans[place];
      if (span.line < 0) span = info_host.span_of(at);
      made->expression = span;
    }
    if (tensor) {
      made->dtype = tensor->dtype;
      made->shape.assign(tensor->sizes, tensor->sizes + tensor->dimensions);
    }
    info = std::move(made);
  }
  block.info = info;
  block.run = site.run;
  newest_large_ = block.serial;
}

void AllocationTracker::end_interval(int device, uintptr_t freed) {
  DeviceBook& book = books_->devices[device];
  // Small blocks are drawn only in steps, so the true high can be one step above the highest seen.
  int64_t high = std::min<int64_t>(book.high + (device == kCpu ? kDrawnStep : 0), counters_[device].peak);
  uint32_t line = book.peak_count_at_turn != counters_[device].peak_count ? counters_[device].peak_line.get()
                                                                          : book.high_line;
  books_->intervals.push_back({device, high, line, freed});
  book.high = 0;
  book.peak_count_at_turn = counters_[device].peak_count;
}

Block* AllocationTracker::find(uintptr_t address, int& device) {
  for (device = 0; address && device < devices(); ++device) {
    if (Block* block = books_->devices[device].live.find(address)) return block;
  }
  return nullptr;
}

bool AllocationTracker::look_up(uintptr_t address, LiveBlock& found) {
  std::lock_guard guard(lock_);
  int device;
  Block* block = find(address, device);
  if (block) found = {address, device, block->size, block->serial, block->line};
  return block;
}

std::shared_ptr<const AllocationInfo> AllocationTracker::info_of(uintptr_t address) {
  std::lock_guard guard(lock_);
  int device;
  Block* block = find(address, device);
  return block ? block->info : nullptr;
}

void AllocationTracker::name(uintptr_t address, const Text& name, const Text& dtype,
                             const std::vector<int64_t>& shape) {
  std::lock_guard guard(lock_);
  int device;
  Block* block = find(address, device);
  if (!block || !block->info || block->info->name == name) return;
  auto info = std::make_shared<AllocationInfo>(*block->info);
  const DeviceCounters& counters = counters_[device];
  if (block->serial <= counters.peak_serial && info->peak_count != counters.peak_count) {
    info->name_at_peak = info->name.empty() ? name : info->name;
    info->peak_count = counters.peak_count;
  }
  info->name = name;
  if (!dtype.empty()) info->dtype = dtype, info->shape = shape;
  block->info = std::move(info);
}

bool AllocationTracker::watch(uintptr_t address, uint64_t serial) {
  std::lock_guard guard(lock_);
  int device;
  Block* block = find(address, device);
  return block && (block->watched = block->serial == serial);
}

std::vector<PeakInterval> AllocationTracker::end_intervals(uint32_t line) {
  std::lock_guard guard(lock_);
  for (int device = 0; device < devices(); ++device) {
    end_interval(device, 0);
    books_->devices[device].high = counters_[device].level;
    books_->devices[device].high_line = line;
  }
  return std::exchange(books_->intervals, {});
}

std::vector<LiveBlock> AllocationTracker::born_after(uint64_t serial, uint32_t line) {
  std::lock_guard guard(lock_);
  std::vector<LiveBlock> found;
  for (int device = 0; device < devices(); ++device) {
    books_->devices[device].live.each([&](uint64_t address, const Block& block) {
      bool wanted = line ? block.line == line : block.info && block.info->name.empty();
      if (wanted && block.serial > serial)
        found.push_back({address, device, block.size, block.serial, block.line});
    });
  }
  return found;
}

int64_t AllocationTracker::small_level() {
  std::lock_guard guard(lock_);
  return counters_[kCpu].level - books_->devices[kCpu].listed_bytes;
}

Census AllocationTracker::census() {
  std::lock_guard guard(lock_);
  Census census{serial_, counters_[kCpu].level - books_->devices[kCpu].listed_bytes};
  for (int device = 0; device < devices(); ++device) {
    const std::vector<Tally>& tallies = books_->devices[device].tallies;
    for (size_t line = 1; line < tallies.size(); ++line) {
      if (tallies[line].count) census.lines.push_back({device, uint32_t(line), tallies[line]});
    }
  }
  return census;
}

}  // namespace proflens

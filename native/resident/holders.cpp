#include "resident/holders.h"

#include <algorithm>

namespace proflens {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
// A smaller block is taken to be resident, unless the kernel's total says otherwise.
constexpr int64_t kAlwaysMeasured = 4 * kMebibyte;
constexpr size_t kMostArrivals = 4096, kMostFilling = 4096, kMostMeasured = 64, kMostMovers = 64;

// Takes from `left` as much as there is, up to `most`.
int64_t spend(int64_t& left, int64_t most) {
  int64_t part = std::max<int64_t>(std::min(left, most), 0);
  return left -= part, part;
}

}  // namespace

ResidentHolders::ResidentHolders(const ResidentSize& start, Measure measure)
    : measure_(measure), anonymous_(start.anonymous) {
  give(Held::kEarlier, 0, start.anonymous);
  give(Held::kShared, 0, start.shared);
}

uint32_t ResidentHolders::entry_of(Held kind, uint32_t stack) {
  uint32_t& position = positions_[(uint64_t(stack) + 1) << 8 | int(kind)];
  if (!position) position = entries_.size(), entries_.push_back({{kind, stack}});
  return position;
}

void ResidentHolders::unlink(uint32_t position) {
  Entry& entry = entries_[position];
  uint32_t& newest = pools_[int(entry.holder.kind)].newest;
  if (newest == position) newest = entry.older;
  if (entry.older) entries_[entry.older].newer = entry.newer;
  if (entry.newer) entries_[entry.newer].older = entry.older;
  entry.older = entry.newer = 0;
}

void ResidentHolders::change(uint32_t position, int64_t bytes) {
  Entry& entry = entries_[position];
  Pool& pool = pools_[int(entry.holder.kind)];
  entry.holder.bytes += bytes;
  pool.bytes += bytes;
  if (bytes > 0 || !entry.holder.bytes) unlink(position);
  if (bytes <= 0) return;
  entry.older = std::exchange(pool.newest, position);
  if (entry.older) entries_[entry.older].newer = position;
}

void ResidentHolders::give(Held kind, uint32_t stack, int64_t bytes) {
  if (bytes > 0) change(entry_of(kind, stack), bytes);
}

int64_t ResidentHolders::take(Held kind, uint32_t stack, int64_t bytes) {
  if (bytes <= 0 || !total(kind)) return 0;
  int64_t left = bytes;
  for (uint32_t from = entry_of(kind, stack); from && left; from = pools_[int(kind)].newest)
    change(from, -spend(left, entries_[from].holder.bytes));
  return bytes - left;
}

void ResidentHolders::add(Held kind, uintptr_t address, int64_t size, uint32_t stack) {
  if (blocks_.find(address)) remove(address, 0, stack);  // its release was not seen
  uint32_t position = entry_of(kind, stack);
  blocks_[address] = {size, size, position};
  change(position, size);
  (kind == Held::kArenas ? since_.new_arenas : since_.assumed) += size;
  if (arrivals_.size() < (size < kAlwaysMeasured ? 1 : 2) * kMostArrivals) arrivals_.push_back(address);
  Holder& holder = entries_[position].holder;
  if (kind == Held::kArenas) return;
  ++holder.blocks;
  if (size >= kMebibyte / 4 && (!holder.specimen || size > holder.specimen->size))
    holder.specimen = std::make_shared<Specimen>(Specimen{address, size});
}

void ResidentHolders::remove(uintptr_t address, int64_t older_size, uint32_t stack) {
  Block block;
  if (!blocks_.take(address, block)) {
    since_.older_released += older_size;
    return note_release(older_size, 0, stack);
  }
  change(block.holder, -block.resident);
  Holder& holder = entries_[block.holder].holder;
  holder.blocks -= holder.kind == Held::kBlocks;
  if (holder.specimen && holder.specimen->address == address)
    holder.specimen->address = 0, holder.specimen = {};
  if (block.is_new) (holder.kind == Held::kArenas ? since_.new_arenas : since_.assumed) -= block.size;
  note_release(block.resident, holder.stack, stack);
}

void ResidentHolders::note_release(int64_t bytes, uint32_t allocated_by, uint32_t released_by) {
  since_.released += bytes;
  if (bytes <= since_.largest_release) return;
  since_.largest_release = bytes, since_.allocated_by = allocated_by, since_.released_by = released_by;
}

void ResidentHolders::count_small(int64_t change, uint32_t stack) {
  small_counted_ += change;
  if (change >= 0) return since_.assumed += change, give(Held::kSmallBlocks, stack, change);
  uint32_t allocated_by = entries_[pools_[int(Held::kSmallBlocks)].newest].holder.stack;
  since_.older_released += -change - take(Held::kSmallBlocks, stack, -change);
  note_release(-change, allocated_by, stack);
}

void ResidentHolders::count_profiler(int64_t bytes) {
  int64_t change = std::max<int64_t>(bytes, 0) - total(Held::kProfiler);
  if (change > 0) return since_.assumed += change, give(Held::kProfiler, 0, change);
  note_release(take(Held::kProfiler, 0, -change), 0, 0);
}

void ResidentHolders::copy(int64_t change, uint32_t stack) {
  change > 0 ? give(Held::kCopied, stack, take(Held::kEarlier, 0, change))
             : give(Held::kEarlier, 0, take(Held::kCopied, stack, -change));
}

Specimen* ResidentHolders::specimen_at(uintptr_t address) {
  const Block* block = blocks_.find(address);
  Specimen* specimen = block ? entries_[block->holder].holder.specimen.get() : nullptr;
  return specimen && specimen->address == address ? specimen : nullptr;
}

int64_t ResidentHolders::excess_over(const ResidentSize& size) const {
  int64_t counted = -untouched_ - total(Held::kShared);
  for (const Pool& pool : pools_) counted += pool.bytes;
  return counted - size.anonymous;
}

// Once a block has been measured, it can only gain what the process has gained since. But a measurement comes
// after its reading, so a larger gain is put down to reads only if the next reading lacks it too.
void ResidentHolders::measure(uintptr_t address, Block& block) {
  int64_t gap, from = block.whole_until;
  int64_t gain = from + measure_(address + from, block.size - from, gap) - block.only_read - block.resident;
  block.whole_until += gap;
  bool is_too_much = block.is_measured && gain > 2 * (faulted_ - block.faulted_then) + kAlwaysMeasured;
  if ((block.is_doubted = is_too_much && !block.is_doubted)) return;
  if (is_too_much) block.only_read += std::exchange(gain, 0);
  int64_t resident = std::max<int64_t>(block.resident + gain, 0);
  since_.measured += block.is_measured ? gain : resident;
  change(block.holder, resident - block.resident);
  block.resident = resident;
  block.is_measured = true;
  block.faulted_then = faulted_;
  if (block.is_filling || block.size - resident < kLargeSize || filling_.size() >= kMostFilling) return;
  block.is_filling = true;
  filling_.push_back(address);
}

// A measurement costs by the block's size, so it waits until the process has grown by a part of that.
void ResidentHolders::measure_filling(bool thorough) {
  size_t measured = 0, kept = 0;
  for (uintptr_t address : filling_) {
    Block* block = blocks_.find(address);
    if (!block || !block->is_filling) continue;
    int64_t worth = std::max(block->size / (thorough ? 256 : 16), kLargeSize);
    bool is_due = block->is_doubted || faulted_ - block->faulted_then >= worth;
    if (is_due && measured++ < kMostMeasured) measure(address, *block);
    block->is_filling = block->size - block->resident - block->only_read >= kLargeSize;
    if (block->is_filling) filling_[kept++] = address;
  }
  filling_.resize(kept);
  if (measured > kMostMeasured) std::rotate(filling_.begin(), filling_.begin() + kept / 2, filling_.end());
}

void ResidentHolders::measure_new(const ResidentSize& size) {
  for (bool only_large : {true, false}) {
    for (uintptr_t address : arrivals_) {
      if (!only_large && excess_over(size) <= total(Held::kFree) + since_.new_arenas + kMebibyte) return;
      Block* block = blocks_.find(address);
      if (!block || block->is_measured || entries_[block->holder].holder.kind != Held::kBlocks) continue;
      if (only_large && block->size < kAlwaysMeasured) continue;
      since_.assumed -= block->size;
      measure(address, *block);
    }
  }
}

void ResidentHolders::explain_growth(int64_t bytes, uint32_t running, Movers& movers) {
  untouched_ -= spend(bytes, untouched_);
  give(Held::kFree, since_.allocated_by, spend(bytes, since_.released));
  give(Held::kUntracked, running, bytes);
  movers.unexplained += bytes;
  if (!filling_.empty()) provisional_ += bytes;
}

// The holders count `bytes` more than there is.
void ResidentHolders::explain_fall(int64_t bytes, uint32_t running) {
  untouched_ += spend(bytes, since_.new_arenas);
  bytes -= take(Held::kUntracked, running, std::min({bytes, provisional_, since_.measured}));
  bytes -= take(Held::kFree, running, bytes);
  untouched_ += spend(bytes, since_.assumed);
  untouched_ += ahead_ = spend(bytes, since_.measured);
  for (Held kind : {Held::kUntracked, Held::kCopied, Held::kEarlier}) bytes -= take(kind, running, bytes);
  untouched_ += bytes;  // swapped out, perhaps
}

ResidentHolders::Movers ResidentHolders::settle(const ResidentSize& size, uint32_t running, bool thorough) {
  Movers movers{{since_.released_by, since_.released}};
  movers.unexplained = size.shared - total(Held::kShared);
  give(Held::kShared, running, movers.unexplained);
  take(Held::kShared, running, -movers.unexplained);

  faulted_ +=
      std::max<int64_t>(size.anonymous - std::exchange(anonymous_, size.anonymous) + since_.released, 0);
  untouched_ -= std::exchange(ahead_, 0);
  int64_t older = since_.older_released;
  for (Held kind : {Held::kEarlier, Held::kCopied}) older -= take(kind, running, older);
  measure_filling(thorough);
  measure_new(size);
  int64_t excess = excess_over(size);
  excess > 0 ? explain_fall(excess, running) : explain_growth(-excess, running, movers);

  for (uintptr_t address : arrivals_) {
    Block* block = blocks_.find(address);
    if (!block || !std::exchange(block->is_new, false)) continue;
    uint32_t stack = entries_[block->holder].holder.stack;
    if (!movers.arrived.empty() && movers.arrived.back().stack == stack) {
      movers.arrived.back().bytes += block->resident;
    } else if (movers.arrived.size() < kMostMovers) {
      movers.arrived.push_back({stack, block->resident});
    }
  }
  if (since_.measured > 0 || filling_.empty()) provisional_ = 0;
  arrivals_.clear();
  since_ = {};
  return movers;
}

// What is not yet touched is taken off the blocks and arenas that came last.
std::vector<Holder> ResidentHolders::all() const {
  std::vector<Holder> found;
  int64_t untouched = untouched_ - ahead_, ahead = ahead_;
  for (Held kind : {Held::kArenas, Held::kProfiler, Held::kSmallBlocks, Held::kBlocks, Held::kUntracked,
                    Held::kShared, Held::kCopied, Held::kFree, Held::kEarlier}) {
    for (uint32_t at = pools_[int(kind)].newest; at; at = entries_[at].older) {
      Holder holder = entries_[at].holder;
      if (kind == Held::kBlocks) untouched += std::exchange(ahead, 0);
      holder.bytes -= spend(untouched, holder.bytes);
      if (holder.bytes) found.push_back(std::move(holder));
    }
  }
  return found;
}

}  // namespace proflens

#include "memory/stack_memory.h"

#include "profile/recording.h"

namespace proflens {
namespace {

struct IntoTotals {
  template <typename Totals, typename ByDevice>
  void operator()(Totals& owner, const ByDevice& devices) const {
    MemoryTotals** link = &owner.memory;
    for (size_t device = 0; device < devices.size(); ++device) {
      MemoryTotals& totals = recording.memory_of(owner, *link, device);
      totals.allocated += devices[device].allocated;
      totals.net += devices[device].net;
      totals.rise.raise(devices[device].net_high);
      totals.peak.raise(devices[device].high);
      totals.reserved_peak.raise(devices[device].reserved_high);
      link = &totals.next;
    }
  }

  Recording& recording;
};

}  // namespace

void StackMemory::append(ByDevice& earlier, ByDevice& later) {
  if (earlier.size() < later.size()) earlier.resize(later.size());
  for (size_t device = 0; device < later.size(); ++device) {
    const Sums first = earlier[device], &then = later[device];
    earlier[device] = {first.allocated + then.allocated, first.net + then.net,
                       std::max(first.net_high, first.net + then.net_high), std::max(first.high, then.high),
                       std::max(first.reserved_high, then.reserved_high)};
  }
  later.clear();
}

template <typename Take>
void StackMemory::end_line(Take take) {
  OpenEntry& top = open_.back();
  if (top.is_outermost_line) take(*top.entry->line, top.line);
  append(top.call, top.line);
}

template <typename Take>
void StackMemory::end_call(Take take) {
  end_line(take);
  OpenEntry& top = open_.back();
  if (top.is_outermost_function) take(*top.entry->function, top.call);
  if (top.entry->has_node) take(*top.entry->node, top.call);
  if (open_.size() > 1) append(open_[open_.size() - 2].line, top.call);
  open_.pop_back();
}

void StackMemory::begin_line(Recording& recording, const StackEntry& entry) {
  OpenEntry& top = open_.back();
  top.entry = &entry;
  top.is_outermost_line = top.is_outermost_function = entry.line;
  uint32_t run = open_.size() > 1 ? open_[open_.size() - 2].run : 0;
  for (size_t i = open_.size() - 1; top.is_outermost_line && i-- > 0;) {
    top.is_outermost_line &= open_[i].entry->line != entry.line;
    top.is_outermost_function &= open_[i].entry->function != entry.function;
  }
  top.run = top.entry->line ? ++runs_ : run;
  for (int device = 0; device < recording.tracker->devices(); ++device) charge(recording, device, 0, 0);
}

void StackMemory::move(Recording& recording, const StackTable& stacks, uint32_t stack) {
  const StackEntry* shared = &stacks[stack];
  entering_.clear();
  for (; shared->depth && (shared->depth > open_.size() || open_[shared->depth - 1].entry != shared);
       shared = &stacks[shared->parent]) {
    entering_.push_back(shared);
  }
  size_t kept = shared->depth;
  bool same_call = !entering_.empty() && kept < open_.size() &&
                   open_[kept].entry->label == entering_.back()->label &&
                   open_[kept].entry->node == entering_.back()->node;
  while (open_.size() > kept + same_call) end_call(IntoTotals{recording});
  for (; !entering_.empty(); entering_.pop_back()) {
    std::exchange(same_call, false) ? end_line(IntoTotals{recording}) : void(open_.emplace_back());
    begin_line(recording, *entering_.back());
  }
  // What other threads have allocated meanwhile is part of this line's peak too.
  for (int device = 0; device < recording.tracker->devices(); ++device) charge(recording, device, 0, 0);
}

void StackMemory::charge(Recording& recording, int device, int64_t change, int64_t allocated) {
  if (open_.empty()) return;
  ByDevice& line = open_.back().line;
  if (!line.has(device)) line.resize(device + 1);
  const DeviceCounters& counters = recording.tracker->counters(device);
  Sums& sums = line[device];
  sums.allocated += allocated;
  sums.net += change;
  sums.net_high = std::max(sums.net_high, sums.net);
  sums.high = std::max<int64_t>(sums.high, counters.level);
  sums.reserved_high = std::max<int64_t>(sums.reserved_high, counters.reserved);
}

void StackMemory::charge_release(Recording& recording, const StackEntry& returned, int device,
                                 int64_t change) const {
  ByDevice sums;
  sums.resize(device + 1);
  sums[device].net = change;
  auto is_recursion = [&](const OpenEntry& open) { return open.entry->function == returned.function; };
  if (returned.function && std::none_of(open_.begin(), open_.end(), is_recursion))
    IntoTotals{recording}(*returned.function, sums);
  if (returned.has_node) IntoTotals{recording}(*returned.node, sums);
}

void StackMemory::close(Recording& recording) {
  while (!open_.empty()) end_call(IntoTotals{recording});
}

void StackMemory::report_open(std::vector<OpenMemory>& rows) const {
  for (StackMemory copy = *this; !copy.open_.empty();) {
    copy.end_call([&](auto& owner, const ByDevice& devices) {
      for (int device = 0; device < int(devices.size()); ++device) {
        const Sums& sums = devices[device];
        rows.push_back({owner.kOwner, owner.id, device, sums.allocated, sums.net, sums.high, sums.net_high,
                        sums.reserved_high});
      }
    });
  }
}

}  // namespace proflens

#include "core/module_tree.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace proflens {
namespace {

constexpr size_t kMaxMarks = size_t{1} << 18;  // for each thread; 4 MiB
constexpr size_t kMaxLanes = 256;              // beyond these, ended threads are forgotten

ModuleNode::Totals& totals_of(ModuleNode& node, Phase phase) {
  return phase == Phase::kForward ? node.forward : node.backward;
}

}  // namespace

const Maker* Lane::maker_of(uint64_t operation) const {
  if (operation < first_marked || operation >= last_marked) return nullptr;
  auto before = [](uint64_t number, const Mark& mark) { return number < mark.end; };
  return &std::upper_bound(marks.begin(), marks.end(), operation, before)->maker;
}

const std::shared_ptr<Lane>& ModuleTree::lane(Track& track) {
  uint64_t serial = this_thread().serial;
  if (PROFLENS_LIKELY(recent_ && recent_->serial == serial)) return recent_;
  std::shared_ptr<Lane>& known = lanes[serial];
  if (!known) {
    known = std::make_shared<Lane>(Lane{serial, syscall(SYS_gettid), int64_t(pthread_self()), &track});
    known->first_marked = known->last_marked = count_operations ? count_operations() : 0;
    known->line_since = now();
    // A thread's track goes to a new thread only when it has ended.
    for (auto other = lanes.begin(); lanes.size() > kMaxLanes && other != lanes.end();) {
      bool ended = other->first != serial && other->second->track == &track;
      other = ended ? lanes.erase(other) : std::next(other);
    }
  }
  return recent_ = known;
}

uint32_t ModuleTree::child(uint32_t parent, uint32_t row, bool opaque) {
  for (uint32_t above = parent; above; above = nodes[above].parent) {
    if (nodes[above].row == row) return above;  // recursion
  }
  uint32_t& id = children_[uint64_t(parent + 1) << 32 | row];
  if (!id) {
    id = nodes.size();
    nodes.push_back({parent, row});
  }
  nodes[id].opaque = opaque;
  return id;
}

void ModuleTree::line_ran(Track& track, uint32_t line, Ticks time) {
  if (!track.has(this_thread().shares[recording_.slot()])) return;  // closed by another thread
  Lane& own = *lane(track);
  mark(own, line);
  if (!spans_left) return;
  if (line && time - own.line_since >= shortest_span) {
    own.spans.push_back({own.line_since, time, line});
    --spans_left;
  }
  own.line_since = time;
}

void ModuleTree::mark(Lane& own, uint32_t line) {
  uint64_t made = count_operations ? count_operations() : 0;
  if (PROFLENS_LIKELY(made <= own.last_marked)) return;
  // What a backward pass makes, for a double backward, belongs to the operation that it differentiates.
  const Cursor& cursor = own.acting().cursor;
  Maker maker{cursor.node, cursor.phase == Phase::kBackward ? cursor.line : line};
  own.last_marked = made;
  if (!own.marks.empty() && own.marks.back().maker == maker) return void(own.marks.back().end = made);
  own.marks.push_back({made, maker});
  if (own.marks.size() > kMaxMarks) {
    own.first_marked = own.marks.front().end;
    own.marks.pop_front();
    own.dropped_marks = true;
  }
}

void ModuleTree::move(Lane& own, Cursor next) {
  const OpenFrame* frame = own.track->frames.top();
  mark(own, frame && frame->line ? frame->line->id : 0);
  Lane& lane = own.acting();
  Track& track = *lane.track;
  Ticks time = now();
  if (recording_.ledger) track.settle();
  if (!lane.cursor.idle()) {
    Ticks elapsed = std::max<Ticks>(time - lane.since, 0);
    ModuleNode::Totals& totals = totals_of(nodes[lane.cursor.node], lane.cursor.phase);
    totals.ran = true;
    totals.time += elapsed;
    totals.longest = std::max(totals.longest, elapsed);
    if (lane.cursor.phase != Phase::kForward && lane.cursor.line) line_backward[lane.cursor.line] += elapsed;
    charge_memory(lane, totals);
  }
  lane.cursor = next;
  lane.since = time;
  bool counted = recording_.ledger && (!only_inside_lines || track.share_.line || track.share_.node);
  counted && !next.idle() ? track.open_windows(track.stretch_memory_) : track.stretch_memory_.clear();
}

void ModuleTree::charge_memory(Lane& lane, ModuleNode::Totals& totals) {
  const Windows& windows = lane.track->stretch_memory_;
  if (totals.memory.size() < windows.size()) totals.memory.resize(windows.size());
  for (size_t device = 0; device < windows.size(); ++device) {
    const Window& window = windows[device];
    const Account& account = lane.track->share_.accounts[device];
    ModuleNode::Memory& memory = totals.memory[device];
    memory.allocated += account.allocated - window.allocated;
    memory.net += account.net - window.net;
    memory.peak = std::max(memory.peak, window.high);
    memory.rise = std::max(memory.rise, window.net_high - window.net);
    memory.reserved_peak = std::max(memory.reserved_peak, window.reserved_high);
  }
  Track::cover(lane.call_memory, windows);
}

Windows ModuleTree::enter(Lane& own, Cursor next) {
  move(own, next);
  Lane& lane = own.acting();
  return std::exchange(lane.call_memory, lane.track->stretch_memory_);
}

void ModuleTree::leave(Lane& own, Cursor back, Windows outer) {
  Lane& lane = own.acting();
  auto& memory = totals_of(nodes[lane.cursor.node], lane.cursor.phase).memory;
  move(own, back);
  for (size_t device = 0; device < std::min(memory.size(), lane.call_memory.size()); ++device) {
    const Window& window = lane.call_memory[device];
    memory[device].rise = std::max(memory[device].rise, window.net_high - window.net);
  }
  Track::cover(outer, lane.call_memory);
  lane.call_memory = std::move(outer);
}

ModuleTree::OwnWork::OwnWork(Lane& own)
    : own_(own),
      start_(now()),
      overhead_(own.track->overhead()),
      allocated_(own.track->share_.accounts[kCpu].allocated) {}

ModuleTree::OwnWork::~OwnWork() {
  Ticks elapsed = now() - start_;
  Share& share = own_.track->share_;
  share.overhead = overhead_ + elapsed;
  share.accounts[kCpu].allocated = allocated_;
  own_.acting().since += elapsed;
}

}  // namespace proflens

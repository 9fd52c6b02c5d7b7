#include "profile/module_tree.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace proflens {
namespace {

constexpr size_t kMaxMarks = size_t{1} << 18;  // for each thread; 4 MiB
constexpr size_t kMaxThreads = 256;            // beyond these, ended threads are forgotten

ModuleNode::Totals& totals_of(ModuleNode& node, Phase phase) {
  return phase == Phase::kForward ? node.forward : node.backward;
}

}  // namespace

const OpOrigin* ModuleThreadState::origin_of(uint64_t operation) const {
  if (operation < first_marked || operation >= last_marked) return nullptr;
  auto before = [](uint64_t number, const Mark& mark) { return number < mark.end; };
  return &std::upper_bound(marks.begin(), marks.end(), operation, before)->origin;
}

const std::shared_ptr<ModuleThreadState>& ModuleTree::thread_state(ThreadTracer& tracer) {
  uint64_t serial = this_thread().serial;
  if (PROFLENS_LIKELY(recent_ && recent_->serial == serial)) return recent_;
  std::shared_ptr<ModuleThreadState>& known = thread_states[serial];
  if (!known) {
    known = std::make_shared<ModuleThreadState>(
        ModuleThreadState{serial, syscall(SYS_gettid), int64_t(pthread_self()), &tracer});
    known->first_marked = known->last_marked = operations_made();
    known->line_since = now();
    // A thread's tracer goes to a new thread only when it has ended.
    for (auto other = thread_states.begin();
         thread_states.size() > kMaxThreads && other != thread_states.end();) {
      bool ended = other->first != serial && other->second->tracer == &tracer;
      other = ended ? thread_states.erase(other) : std::next(other);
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

void ModuleTree::line_ran(ThreadTracer& tracer, uint32_t line, Ticks time) {
  if (!tracer.has(this_thread().counters[recording_.slot()])) return;  // closed by another thread
  ModuleThreadState& own = *thread_state(tracer);
  if (!recording_.options.sampled_memory) mark(own, line, operations_made());
  if (!spans_left) return;
  if (line && time - own.line_since >= shortest_span) {
    own.spans.push_back({own.line_since, time, line});
    --spans_left;
  }
  own.line_since = time;
}

// Under sampling, what made no tensor since the last one goes to the line that is running.
void ModuleTree::mark_by_stack(ModuleThreadState& own) {
  auto& lines = own.tracer->counters_.operation_lines;
  for (auto [made, line] : lines) mark(own, line, made);
  lines.clear();
  if (uint64_t made = operations_made(); made > own.last_marked) mark(own, recording_.operation_line(), made);
}

void ModuleTree::mark(ModuleThreadState& own, uint32_t line, uint64_t made) {
  if (PROFLENS_LIKELY(made <= own.last_marked)) return;
  // What a backward pass makes, for a double backward, belongs to the operation that it differentiates.
  const Cursor& cursor = own.acting().cursor;
  OpOrigin origin{cursor.node, cursor.phase == Phase::kBackward ? cursor.line : line};
  own.last_marked = made;
  if (!own.marks.empty() && own.marks.back().origin == origin) return void(own.marks.back().end = made);
  own.marks.push_back({made, origin});
  if (own.marks.size() > kMaxMarks) {
    own.first_marked = own.marks.front().end;
    own.marks.pop_front();
    own.dropped_marks = true;
  }
}

void ModuleTree::move(ModuleThreadState& own, Cursor next) {
  const OpenFrame* frame = own.tracer->frames.top();
  recording_.options.sampled_memory
      ? mark_by_stack(own)
      : mark(own, frame && frame->line ? frame->line->id : 0, operations_made());
  ModuleThreadState& thread_state = own.acting();
  ThreadTracer& tracer = *thread_state.tracer;
  Ticks time = now();
  if (recording_.tracker) tracer.flush_memory();
  if (!thread_state.cursor.idle()) {
    Ticks elapsed = std::max<Ticks>(time - thread_state.since, 0);
    ModuleNode::Totals& totals = totals_of(nodes[thread_state.cursor.node], thread_state.cursor.phase);
    totals.ran = true;
    totals.time += elapsed;
    totals.longest = std::max(totals.longest, elapsed);
    if (thread_state.cursor.phase != Phase::kForward && thread_state.cursor.line)
      line_backward[thread_state.cursor.line] += elapsed;
    charge_memory(thread_state, totals);
  }
  thread_state.cursor = next;
  thread_state.since = time;
  bool counted = recording_.tracker && (!only_inside_lines || tracer.counters_.line || tracer.counters_.node);
  counted && !next.idle() ? tracer.open_scopes(tracer.stretch_memory_) : tracer.stretch_memory_.clear();
}

void ModuleTree::charge_memory(ModuleThreadState& thread_state, ModuleNode::Totals& totals) {
  const MemoryScopes& scopes = thread_state.tracer->stretch_memory_;
  if (totals.memory.size() < scopes.size()) totals.memory.resize(scopes.size());
  for (size_t device = 0; device < scopes.size(); ++device) {
    const MemoryScope& scope = scopes[device];
    const Account& account = thread_state.tracer->counters_.accounts[device];
    ModuleNode::Memory& memory = totals.memory[device];
    memory.allocated += account.allocated - scope.allocated;
    memory.net += account.net - scope.net;
    memory.peak = std::max(memory.peak, scope.high);
    memory.rise = std::max(memory.rise, scope.net_high - scope.net);
    memory.reserved_peak = std::max(memory.reserved_peak, scope.reserved_high);
  }
  ThreadTracer::cover(thread_state.call_memory, scopes);
}

MemoryScopes ModuleTree::enter(ModuleThreadState& own, Cursor next) {
  move(own, next);
  ModuleThreadState& thread_state = own.acting();
  return std::exchange(thread_state.call_memory, thread_state.tracer->stretch_memory_);
}

void ModuleTree::leave(ModuleThreadState& own, Cursor back, MemoryScopes outer) {
  ModuleThreadState& thread_state = own.acting();
  auto& memory = totals_of(nodes[thread_state.cursor.node], thread_state.cursor.phase).memory;
  move(own, back);
  for (size_t device = 0; device < std::min(memory.size(), thread_state.call_memory.size()); ++device) {
    const MemoryScope& scope = thread_state.call_memory[device];
    memory[device].rise = std::max(memory[device].rise, scope.net_high - scope.net);
  }
  ThreadTracer::cover(outer, thread_state.call_memory);
  thread_state.call_memory = std::move(outer);
}

ModuleTree::OwnWork::OwnWork(ModuleThreadState& own)
    : own_(own),
      start_(now()),
      overhead_(own.tracer->overhead()),
      allocated_(own.tracer->counters_.accounts[kCpu].allocated) {}

ModuleTree::OwnWork::~OwnWork() {
  Ticks elapsed = now() - start_;
  ThreadCounters& share = own_.tracer->counters_;
  share.overhead = overhead_ + elapsed;
  share.accounts[kCpu].allocated = allocated_;
  own_.acting().since += elapsed;
}

}  // namespace proflens

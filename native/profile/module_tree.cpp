#include "profile/module_tree.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace proflens {
namespace {

constexpr size_t kMaxMarks = size_t{1} << 18;  // for each thread; 4 MiB
constexpr size_t kMaxThreads = 256;            // beyond these, ended threads are forgotten
constexpr size_t kMaxPassKinds = 1024;
constexpr int64_t kMostCallsInRound = 4096;  // for graphs that no backward pass ever comes for

bool is_traced(const Recording& recording) { return recording.traces_lines || recording.traces_calls; }

ModuleNode::Totals& totals_of(ModuleNode& node, Phase phase) {
  return phase == Phase::kForward ? node.forward : node.backward;
}

bool is_forward(const PassSample& sample) { return sample.parts.front().cursor.phase == Phase::kForward; }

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
  std::lock_guard guard(totals->lock);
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
  uint64_t made = operations_made();
  if (made <= own.last_marked) return;
  bool keeps_line = own.acting().estimated_from && !own.marks.empty();  // which saves reading the stack
  mark(own, keeps_line ? own.marks.back().origin.line : recording_.operation_line(), made);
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

ThreadOperators* ModuleTree::own_operators() const {
  return operators_ ? OperatorProfile::of_thread(recording_.slot()) : nullptr;
}

void ModuleTree::move(ModuleThreadState& own, Cursor next, bool must_time) {
  const OpenFrame* frame = own.tracer->frames.top();
  recording_.options.sampled_memory
      ? mark_by_stack(own)
      : mark(own, frame && frame->line ? frame->line->id : 0, operations_made());
  ModuleThreadState& thread_state = own.acting();
  const Cursor last = thread_state.cursor;
  std::lock_guard guard(totals->lock);
  ThreadOperators* operators = own_operators();
  if (operators) {
    nodes[last.node].flops += std::exchange(operators->flops, 0);
    nodes[last.node].uncounted_products += std::exchange(operators->uncounted_products, 0);
    operators->cursor = next;
    operators->counts_flops = next.node && next.phase == Phase::kForward && !nodes[next.node].opaque;
  }
  if (thread_state.estimated_from && !next.idle()) {
    if (is_forward(*thread_state.estimated_from)) {
      Ticks elapsed = end_stretch(own, operators);
      charge_time(thread_state, last, elapsed, elapsed);
    }
    return void(thread_state.cursor = next);
  }

  Ticks elapsed = end_stretch(own, operators);
  if (last.idle()) {
    if (!next.idle()) begin_pass(thread_state, next, must_time);
  } else {
    thread_state.estimated_from ? charge_estimate(thread_state, *thread_state.estimated_from, elapsed)
                                : charge_stretch(thread_state, elapsed);
    if (next.idle()) end_pass(thread_state);
  }
  thread_state.cursor = next;
  begin_stretch(thread_state, operators);
}

void ModuleTree::time_from_here(ModuleThreadState& own) {
  ModuleThreadState& thread_state = own.acting();
  if (!thread_state.estimated_from) return;
  std::lock_guard guard(totals->lock);
  ThreadOperators* operators = own_operators();
  charge_estimate(thread_state, *std::exchange(thread_state.estimated_from, nullptr),
                  end_stretch(own, operators));
  thread_state.round.is_timed = true;
  begin_stretch(thread_state, operators);
}

// Returns how long it took. A wait for another rank is that rank's time, whichever module happens to make it.
Ticks ModuleTree::end_stretch(ModuleThreadState& own, ThreadOperators* operators) {
  ModuleThreadState& thread_state = own.acting();
  // A tracer's overhead includes that of the operators.
  Ticks overhead = is_traced(recording_) ? own.tracer->overhead() : operators ? operators->overhead : 0;
  Ticks time = now(), left_out = locals.waited + locals.parked + overhead;
  if (recording_.tracker && !thread_state.estimated_from) thread_state.tracer->flush_memory();
  Ticks elapsed = time - std::exchange(thread_state.since, time);
  return std::max<Ticks>(elapsed - std::max<Ticks>(left_out - std::exchange(own.left_out, left_out), 0), 0);
}

void ModuleTree::begin_stretch(ModuleThreadState& thread_state, ThreadOperators* operators) {
  if (operators) operators->is_in_untimed_pass = bool(thread_state.estimated_from);
  ThreadTracer& tracer = *thread_state.tracer;
  bool counted = recording_.tracker && (!only_inside_lines || tracer.counters_.line || tracer.counters_.node);
  counted && !thread_state.cursor.idle() && !thread_state.estimated_from
      ? tracer.open_scopes(tracer.stretch_memory_)
      : tracer.stretch_memory_.clear();
}

void ModuleTree::begin_pass(ModuleThreadState& own, Cursor first, bool must_time) {
  Round& round = own.round;
  bool is_root = first.phase == Phase::kForward;
  bool awaits_backward = operations_made() != round.operations && round.calls < kMostCallsInRound;
  if (round.is_over || (is_root && !awaits_backward)) {
    bool is_timed =
        pacer_.allows(own.since, round.is_timed) || (operators_ && operators_->wants_round(own.since));
    // Without a root, what led up to this backward pass was the operators' own round.
    if (operators_ && is_root) operators_->lead_round(own.since);
    round = {false, is_timed || !is_paced, operations_made()};
  }
  // A recurrent cell is called any number of times, so a root counts once.
  if (is_root) round.roots |= uint64_t{1} << first.node % 64;
  if (operators_ && is_root) operators_->open_models += 1;
  uint64_t key = is_root ? first.node : hash_of({round.roots}) | uint64_t{1} << 63;
  bool has_room = is_paced && (pass_kinds_.size() < kMaxPassKinds || pass_kinds_.count(key));
  own.pass_kind = has_room ? &pass_kinds_[key] : nullptr;
  totals->passes += 1;
  if (own.pass_kind && !round.is_timed && !must_time && own.pass_kind->can_be_estimated())
    return void(own.estimated_from = own.pass_kind->sample);
  totals->timed_passes += 1;
  if (own.pass_kind) own.measured = std::make_shared<PassSample>();
}

void ModuleTree::end_pass(ModuleThreadState& own) {
  own.round.is_over = own.cursor.phase != Phase::kForward;
  if (operators_ && !own.round.is_over) operators_->open_models -= 1;
  if (own.measured) own.pass_kind->offer(std::move(own.measured));
  own.measured = nullptr, own.estimated_from = nullptr;
}

void ModuleTree::charge_time(const ModuleThreadState& thread_state, Cursor cursor, Ticks time,
                             Ticks longest) {
  ModuleNode::Totals& of_phase = totals_of(nodes[cursor.node], cursor.phase);
  of_phase.ran = true;
  of_phase.time += time;
  of_phase.longest = std::max(of_phase.longest, longest);
  if (cursor.phase == Phase::kForward && thread_state.in_evaluation)
    nodes[cursor.node].evaluation_time += time;
  if (cursor.phase != Phase::kForward && cursor.line) totals->line_backward[cursor.line] += time;
}

void ModuleTree::charge_stretch(ModuleThreadState& thread_state, Ticks elapsed) {
  Cursor cursor = thread_state.cursor;
  charge_time(thread_state, cursor, elapsed, elapsed);
  PassSample::Part* part = thread_state.measured ? &thread_state.measured->part(cursor) : nullptr;
  if (part) {
    part->time += elapsed, thread_state.measured->time += elapsed;
    part->longest = std::max(part->longest, elapsed);
  }
  pacer_.charge(thread_state.since, kCostOfStretch);
  charge_memory(thread_state, totals_of(nodes[cursor.node], cursor.phase), part);
}

void ModuleTree::charge_estimate(const ModuleThreadState& thread_state, const PassSample& sample,
                                 Ticks elapsed) {
  if (is_forward(sample)) charge_time(thread_state, thread_state.cursor, elapsed, elapsed);
  double scale = double(elapsed) / sample.time;
  for (const PassSample::Part& part : sample.parts) {
    if (!is_forward(sample))
      charge_time(thread_state, part.cursor, part.time * scale + 0.5, part.longest * scale);
    auto& memory = totals_of(nodes[part.cursor.node], part.cursor.phase).memory;
    for (size_t device = 0; device < part.memory.size(); ++device) {
      memory[device].allocated += part.memory[device].allocated;
      memory[device].net += part.memory[device].net;
    }
  }
}

void ModuleTree::charge_memory(ModuleThreadState& thread_state, ModuleNode::Totals& totals,
                               PassSample::Part* part) {
  const MemoryScopes& scopes = thread_state.tracer->stretch_memory_;
  if (totals.memory.size() < scopes.size()) totals.memory.resize(scopes.size());
  if (part && part->memory.size() < scopes.size()) part->memory.resize(scopes.size());
  for (size_t device = 0; device < scopes.size(); ++device) {
    const MemoryScope& scope = scopes[device];
    const Account& account = thread_state.tracer->counters_.accounts[device];
    ModuleNode::Memory& memory = totals.memory[device];
    memory.allocated += account.allocated - scope.allocated;
    memory.net += account.net - scope.net;
    if (part) {
      part->memory[device].allocated += account.allocated - scope.allocated;
      part->memory[device].net += account.net - scope.net;
    }
    memory.peak = std::max(memory.peak, scope.high);
    memory.rise = std::max(memory.rise, scope.net_high - scope.net);
    memory.reserved_peak = std::max(memory.reserved_peak, scope.reserved_high);
  }
  ThreadTracer::cover(thread_state.call_memory, scopes);
}

MemoryScopes ModuleTree::enter(ModuleThreadState& own, Cursor next, bool must_time) {
  move(own, next, must_time);
  ModuleThreadState& thread_state = own.acting();
  ++thread_state.round.calls;
  if (thread_state.estimated_from) return {};
  return std::exchange(thread_state.call_memory, thread_state.tracer->stretch_memory_);
}

void ModuleTree::leave(ModuleThreadState& own, Cursor back, MemoryScopes outer) {
  ModuleThreadState& thread_state = own.acting();
  if (thread_state.estimated_from) return move(own, back);
  auto& memory = totals_of(nodes[thread_state.cursor.node], thread_state.cursor.phase).memory;
  move(own, back);
  std::lock_guard guard(totals->lock);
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
  if (!is_traced(own_.tracer->recording_)) own_.acting().since += elapsed;  // else it comes off as overhead
}

}  // namespace proflens

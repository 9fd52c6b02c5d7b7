// A tracer's life, and its stack of measured frames.
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

uint32_t& counter(std::vector<uint32_t>& counters, uint32_t id) {
  if (PROFLENS_UNLIKELY(id >= counters.size())) counters.resize(2 * id);
  return counters[id];
}

}  // namespace

ThreadTracer::ThreadTracer(Recording& recording, ThreadCounters& share)
    : recording_(recording),
      counters_(share),
      tracker_(recording.traces_memory() ? recording.tracker : nullptr),
      line_cost_(recording.options.costs.line),
      half_call_cost_(recording.options.costs.call / 2),
      max_depth_(recording.options.max_depth) {
  begin_thread();
}

void ThreadTracer::begin_thread() {
  counters_ = ThreadCounters();
  counters_.epoch = recording_.epoch();
  counters_.tracer = this;
  root_ = &recording_.root_of(this_system_id());
  naming_tries = 0;
}

OpenFrame& ThreadTracer::push_frame(const void* frame, Function& function, int line, Ticks time) {
  if (OpenFrame* caller = frames.top(); caller && caller->line) ++counter(lines_below_, caller->line->id);
  if (PROFLENS_UNLIKELY(recording_.observer)) {
    const OpenFrame* caller = frames.top();
    recording_.observer->line_ran(*this, caller && caller->line ? caller->line->id : 0, time);
  }
  ++counter(functions_open_, function.id);

  OpenFrame& open = frames.push(recording_.structure);
  open.frame = frame;
  open.function = &function;
  open.line = nullptr;
  open.last_number = line;
  open.start = time;
  open.overhead = overhead();
  if (tracker_) open_scopes(open.memory);
  return open;
}

OpenFrame& ThreadTracer::enter_frame(const void* frame, Function& function, Entry entry, int line,
                                     Ticks time) {
  add_overhead(recording_.options.costs.lined_call / 2);
  if (tracker_) flush_memory();
  function.calls += entry == Entry::kStart;
  OpenFrame& open = push_frame(frame, function, line, time);

  // A coroutine that was dropped while suspended leaves its entry to the next frame at that address.
  Suspended suspended;
  if (suspended_lines_.take(uintptr_t(frame), suspended) && entry == Entry::kResume) {
    suspended.line->wait += time - suspended.since;
  }
  if (line > 0) open_line(open, find_line(function, line), time);
  return open;
}

void ThreadTracer::leave_frame(Exit exit, Ticks time) {
  add_overhead(recording_.options.costs.lined_call / 2);
  if (tracker_) flush_memory();
  OpenFrame& open = *frames.top();
  if (open.line && exit == Exit::kAwait) suspended_lines_[uintptr_t(open.frame)] = {time, open.line};
  close_frame(time);
}

void ThreadTracer::close_frame(Ticks time) {
  OpenFrame& open = *frames.top();
  if (open.line) close_line(open, time);
  Function& function = *open.function;
  Ticks elapsed = time - open.start, cost = overhead() - open.overhead;
  bool outermost = --functions_open_[function.id] == 0;
  if (outermost) {
    function.time += elapsed;
    function.overhead += cost;
  }
  frames.pop();
  if (tracker_) close_frame_memory(open, outermost);
  if (OpenFrame* caller = frames.top(); caller && caller->line) {
    Line& calling = *caller->line;
    --lines_below_[calling.id];
    calling.self_correction -= elapsed;
    calling.self_overhead_correction -= cost;
  }
}

void ThreadTracer::close_stacks(Ticks time) {
  while (!frames.empty()) leave_frame(Exit::kFinish, time);
  while (!calls.empty()) {
    const OpenCall& call = *calls.top();
    if (!call.frame) recording_.ranges_left_open.push_back(call.label);
    // The user's callables are not run here: they could stop the recording again.
    close_call(calls.size() - 1, read_built_in_metrics(call.metrics), time);
  }
}

void ThreadTracer::close_all(Ticks time) {
  // Another thread may be freeing memory without the GIL, and noting it there.
  if (locals.thread && &locals.thread->counters[recording_.slot()] == &counters_) {
    if (counters_.has_released) charge_release();
    counters_.latest_return = {};
  }
  finalizer_ = nullptr;
  std::vector<const void*> keys;
  other_greenlets_.each([&](uint64_t key, Greenlet&) { keys.push_back(reinterpret_cast<void*>(key - 1)); });
  close_stacks(time);
  for (const void* greenlet : keys) {
    switch_greenlet(greenlet, time);
    close_stacks(time);
  }

  close_waiting_tasks(time);
  keys.clear();
  suspended_calls_.each([&](uint64_t frame, Suspended& suspended) {
    if (!suspended.ranges.empty()) keys.push_back(reinterpret_cast<void*>(frame));
  });
  for (const void* frame : keys) {
    Node* node = suspended_calls_.find(uintptr_t(frame))->node;
    push_call(frame, node ? *node : *root_, Entry::kResume, time).ghost = true;
    resume_call(frame, Entry::kResume, time);
    close_stacks(time);
  }
  suspended_calls_ = {};
  suspended_lines_ = {};
  ranges_too_deep_ = {};
}

}  // namespace proflens

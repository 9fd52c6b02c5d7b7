// The calls and ranges that do not fit the plain case in thread_tracer.h.
//
// Ranges need not nest with calls. One that outlives the frame that opened it moves up to that frame's
// caller; one that is open at an await leaves with its coroutine and comes back with it.
#include "tracer/thread_tracer.h"

namespace proflens {

// Skips the ranges of suspended tasks, which stay on the stack when their frames are not followed.
OpenCall* ThreadTracer::parent_below(size_t index) {
  while (index-- > 0) {
    OpenCall& call = calls[index];
    if (call.frame || !call.task || host.task_is_running(call.task)) return &call;
  }
  return nullptr;
}

Node& ThreadTracer::find_node(const OpenCall* parent, uint32_t label, uint32_t scope) {
  return recording_.child(parent && !(scope & kFlat) ? *parent->node : *root_, label, scope);
}

OpenCall& ThreadTracer::push_any_call(const void* frame, uint32_t label, MetricSet metrics, Entry entry,
                                      Ticks time, Node* node) {
  uint32_t scope = recording_.scope;
  if (scope & kTimeline && recording_.event_serial >= recording_.options.max_events) {
    recording_.calls_past_event_cap += 1;
    label = recording_.overflow_label;
    scope &= kFlat;
    node = nullptr;
  }
  const OpenCall* parent = parent_below(calls.size());
  bool opaque = parent && parent->opaque;
  uint32_t parent_serial = parent && !(scope & kFlat) ? parent->serial : 0;
  OpenCall& call = push_call(frame, node ? *node : find_node(parent, label, scope), entry, time);
  call.label = label;
  call.scope = scope;
  call.opaque |= opaque;
  call.metrics = metrics;
  call.parent_serial = parent_serial;
  if (call.node->scope & kTimeline) call.serial = ++recording_.event_serial;
  return call;
}

void ThreadTracer::enter_any_call(const void* frame, uint32_t label, Entry entry, bool awaits, Ticks time) {
  follow_tasks();
  if (label && wants_functions()) {
    MetricSet metrics = recording_.metrics;
    MetricReadings readings;
    if (metrics) {
      readings = read_metrics(metrics);
      if (recording_.stopped()) return;
      add_overhead(now() - time);
    }
    OpenCall& call = push_any_call(frame, label, metrics, entry, time);
    if (metrics) call.readings = std::move(readings);
  } else if (awaits) {
    const OpenCall* parent = parent_below(calls.size());
    bool opaque = parent && parent->opaque;
    uint32_t serial = parent ? parent->serial : 0;
    OpenCall& ghost = push_call(frame, parent ? *parent->node : *root_, entry, time);
    ghost.ghost = true;
    ghost.opaque = opaque;
    ghost.serial = serial;
  } else {
    add_overhead(recording_.options.costs.skipped_call);
  }
  if (awaits) resume_call(frame, entry, time);
}

void ThreadTracer::leave_any_call(const void* frame, Exit exit, Ticks time) {
  auto find_frame = [&] {
    size_t index = calls.size();
    while (index > 0 && !calls[index - 1].frame) --index;
    return index > 0 && calls[index - 1].frame == frame ? ptrdiff_t(index - 1) : -1;
  };
  ptrdiff_t index = find_frame();
  if (index < 0) return;
  MetricReadings readings;
  if (calls[index].metrics) {
    Ticks before = time;
    readings = read_metrics(calls[index].metrics);
    if (recording_.stopped() || (index = find_frame()) < 0) return;
    add_overhead((time = now()) - before);
  }
  add_overhead(half_call_cost_);
  if (exit == Exit::kAwait) suspend_call(index, time);

  // What ran below a range so far stays under this frame, as a lap of its own.
  for (size_t above = calls.size() - 1; above > size_t(index); --above) {
    OpenCall& range = calls[above];
    if (range.children == 0 || range.task) continue;
    if (tracker_) flush_memory();
    range.resumed = true;
    hand_up(range, &calls[above - 1], add_lap(range, time));
    range.resumed = false;
    range.start = time;
    range.overhead = overhead();
    range.children = range.wait = 0;
    if (range.serial) range.serial = ++recording_.event_serial;
    if (tracker_) open_scopes(range.memory);
  }
  close_call(index, readings, time);
  for (size_t above = index; above < calls.size(); ++above) refile_range(above);
}

void ThreadTracer::refile_range(size_t index) {
  if (recording_.options.sampled_calls) return;
  OpenCall& range = calls[index];
  const OpenCall* parent = parent_below(index);
  range.node = &find_node(parent, range.label, range.scope);
  range.opaque = range.node->opaque || (parent && parent->opaque);
  range.parent_serial = parent && !(range.scope & kFlat) ? parent->serial : 0;
  if (tracker_) counters_.node = calls.top()->node->id;
}

void ThreadTracer::close_call(size_t index, const MetricReadings& readings, Ticks time) {
  if (tracker_) {
    flush_memory();
    for (size_t above = index + 1; above < calls.size(); ++above)
      cover(calls[index].memory, calls[above].memory);
  }
  OpenCall& call = calls[index];
  Ticks running = call.ghost ? call.children : add_lap(call, time);
  if (call.metrics) add_metrics(call, readings);
  if (!call.frame) {
    call.node->wait += call.wait;
    --open_ranges_;
  }
  if (OpenCall* parent = parent_below(index)) parent->children += running;
  if (tracker_ && index > 0) cover(calls[index - 1].memory, call.memory);
  if (index + 1 == calls.size()) {
    calls.pop();
  } else {
    std::lock_guard guard(scopes_move);
    calls.remove(index);
  }
  if (tracker_) counters_.node = calls.top() ? calls.top()->node->id : 0;
}

void ThreadTracer::suspend_call(size_t index, Ticks time) {
  if (tracker_) flush_memory();
  Suspended suspended{time, nullptr, calls[index].ghost ? nullptr : calls[index].node.get()};
  while (calls.size() > index + 1) {
    OpenCall& range = *calls.top();
    calls.pop();
    --open_ranges_;
    Ticks ran = time - range.start - range.wait;  // taken back at the resumption, so that it counts once
    if (tracker_) close_call_memory(range);
    hand_up(range, calls.top(), ran);
    range.overhead -= overhead();
    std::lock_guard guard(scopes_move);
    suspended.ranges.insert(suspended.ranges.begin(), std::move(range));
  }
  if (suspended.node || !suspended.ranges.empty()) {
    suspended_calls_[uintptr_t(calls[index].frame)] = std::move(suspended);
  }
}

void ThreadTracer::resume_call(const void* frame, Entry entry, Ticks time) {
  Suspended suspended;
  if (!suspended_calls_.take(uintptr_t(frame), suspended) || entry == Entry::kStart) return;
  if (suspended.node) suspended.node->wait += time - suspended.since;
  for (OpenCall& parked : suspended.ranges) unpark(parked, suspended.since, time);
  if (tracker_) counters_.node = calls.top()->node->id;
}

void ThreadTracer::unpark(OpenCall& parked, Ticks since, Ticks time) {
  if (OpenCall* below = calls.top()) below->children -= since - parked.start - parked.wait;
  OpenCall& range = calls.push(recording_.structure);
  {
    std::lock_guard guard(scopes_move);
    range = std::move(parked);
  }
  ++open_ranges_;
  range.wait += time - since;
  range.overhead += overhead();
  if (tracker_) open_scopes(range.memory);
}

// A range can be stopped by another task, or by a callback, while its own coroutine is suspended.
bool ThreadTracer::unpark_range(uint64_t range) {
  bool found = false;
  suspended_calls_.each([&](uint64_t, Suspended& suspended) {
    auto& ranges = suspended.ranges;
    auto parked = std::find_if(ranges.begin(), ranges.end(), [&](auto& call) { return call.range == range; });
    if (found || parked == ranges.end()) return;
    if (tracker_) flush_memory();
    unpark(*parked, suspended.since, now());
    std::lock_guard guard(scopes_move);
    ranges.erase(parked);
    found = true;
  });
  return found;
}

// The ranges of suspended tasks may be on the stack, but are not above anything.
bool ThreadTracer::is_too_deep() {
  size_t depth = 0;
  for (size_t index = 0; index < calls.size() && depth < max_depth_; ++index) {
    const OpenCall& call = calls[index];
    depth += call.frame || !call.task || host.task_is_running(call.task);
  }
  return depth >= max_depth_;
}

void ThreadTracer::open_range(uint64_t range, uint32_t label, MetricSet metrics, const void* task,
                              Entry entry, Node* node) {
  follow_tasks();
  if (calls.size() >= max_depth_ && is_too_deep()) return void(++ranges_too_deep_[range]);
  Ticks time = now();
  metrics |= recording_.metrics;
  MetricReadings readings;
  if (PROFLENS_UNLIKELY(metrics)) {
    readings = read_metrics(metrics);
    if (recording_.stopped()) return;
    add_overhead(now() - time);
  }
  add_overhead(recording_.options.costs.range - half_call_cost_);
  OpenCall& call = push_any_call(nullptr, label, metrics, entry, time, node);
  if (metrics) call.readings = std::move(readings);
  call.range = range;
  call.task = task;
  ++open_ranges_;
  if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->range_changed(range, call.node->id, true);
}

bool ThreadTracer::close_range(uint64_t range, Node* sampled) {
  // Or it would close an outer use of the same Range.
  if (int count; PROFLENS_UNLIKELY(ranges_too_deep_.take(range, count))) {
    if (count > 1) ranges_too_deep_[range] = count - 1;
    return true;
  }
  // One Range may be open in several tasks at once; the running task's comes first.
  auto find_range = [&] {
    ptrdiff_t found = -1;
    for (ptrdiff_t index = open_ranges_ ? calls.size() : 0; index-- > 0;) {
      const OpenCall& call = calls[index];
      if (call.frame || call.range != range) continue;
      if (!call.task || host.task_is_running(call.task)) return index;
      if (found < 0) found = index;
    }
    return found;
  };
  ptrdiff_t index = find_range();
  if (index < 0 && (unpark_range(range) || wake_task_with(range))) index = find_range();
  if (index < 0) return false;
  MetricReadings readings;
  if (PROFLENS_UNLIKELY(calls[index].metrics)) {
    Ticks before = now();
    readings = read_metrics(calls[index].metrics);
    if (recording_.stopped() || (index = find_range()) < 0) return true;
    add_overhead(now() - before);
  }
  if (sampled && sampled->label == calls[index].node->label) calls[index].node = sampled;
  uint32_t node = calls[index].node->id;
  close_call(index, readings, now());
  if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->range_changed(range, node, false);
  return true;
}

void ThreadTracer::close_functions(Ticks time) {
  for (size_t index = calls.size(); index-- > 0;) {
    if (calls[index].frame) close_call(index, read_built_in_metrics(calls[index].metrics), time);
  }
}

void ThreadTracer::add_event(const OpenCall& call, Ticks elapsed) {
  recording_.call_events.append([&](CallEvent& event) {
    event = {call.start, elapsed, call.node->id, call.serial, call.parent_serial, call.resumed};
  });
}

void ThreadTracer::add_metrics(const OpenCall& call, const MetricReadings& readings) {
  for (const MetricReading& start : call.readings) {
    auto end = std::find_if(readings.begin(), readings.end(),
                            [&](const MetricReading& reading) { return reading.metric == start.metric; });
    if (end == readings.end()) continue;
    MetricSample sample = measure_between(start, *end, call.resumed);
    MetricTotals& totals = recording_.metric_of(*call.node, start.metric);
    totals.spread.add(sample.value, sample.weight ? sample.weight : 1);
    totals.weight += sample.weight;
    if (!call.serial) continue;
    recording_.call_metric_events.append(
        [&](CallMetricEvent& event) { event = {call.serial, uint32_t(start.metric), sample.value}; });
  }
}

}  // namespace proflens

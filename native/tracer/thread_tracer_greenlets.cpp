// Greenlets share a thread, and no event says that it has switched: the next one comes from another stack.
//
// What a greenlet has open is charged only while it runs. The rest is waiting, as at an await.
#include "tracer/thread_tracer.h"

namespace proflens {

void ThreadTracer::switch_greenlet(const void* greenlet, Ticks time) {
  if (tracker_) flush_memory();
  Greenlet leaving = suspend_greenlet(time), next{};
  {
    std::lock_guard guard(recording_.structure);
    other_greenlets_.take(uintptr_t(greenlet) + 1, next);
    leaving.calls = std::exchange(calls, std::move(next.calls));
    leaving.open_ranges = std::exchange(open_ranges_, next.open_ranges);
    if (!leaving.frames.empty() || !leaving.calls.empty())
      other_greenlets_[uintptr_t(greenlet_) + 1] = std::move(leaving);
  }
  greenlet_ = greenlet;
  finalizer_ = nullptr;
  resume_greenlet(next, time);
}

// Frames are left, to be entered again. Calls stay on their stack, and end a lap.
ThreadTracer::Greenlet ThreadTracer::suspend_greenlet(Ticks time) {
  Greenlet leaving{time};
  for (const OpenFrame* open; (open = frames.top()); close_frame(time))
    leaving.frames.push_back({open->frame, open->function, open->line, open->last_number});
  for (size_t index = calls.size(); index-- > 0;) {
    OpenCall& call = calls[index];
    Ticks ran = call.ghost ? call.children : call.frame ? add_lap(call, time) : time - call.start - call.wait;
    if (!call.frame) {
      if (tracker_) close_call_memory(call);
      call.overhead -= overhead();
    }
    hand_up(call, index ? &calls[index - 1] : nullptr, ran);
  }
  return leaving;
}

void ThreadTracer::resume_greenlet(const Greenlet& greenlet, Ticks time) {
  Ticks waited = time - greenlet.since;
  counters_.line = 0;
  for (auto left = greenlet.frames.rbegin(); left != greenlet.frames.rend(); ++left) {
    OpenFrame& open = push_frame(left->frame, *left->function, left->last_number, time);
    if (!left->line) continue;
    if (!is_open_below(*left->line)) left->line->wait += waited;
    open_line(open, *left->line, time);
  }
  for (size_t index = 0; index < calls.size(); ++index) {
    OpenCall &call = calls[index], *below = index ? &calls[index - 1] : nullptr;
    if (call.frame) {
      if (!call.ghost) call.node->wait += waited;
      begin_lap(call, below, time);
    } else {
      if (below) below->children -= greenlet.since - call.start - call.wait;  // it was handed up before
      call.wait += waited;
      call.overhead += overhead();
    }
    if (tracker_) open_scopes(call.memory);
  }
  counters_.node = tracker_ && calls.top() ? calls.top()->node->id : 0;
}

void ThreadTracer::begin_lap(OpenCall& call, const OpenCall* below, Ticks time) {
  call.start = time;
  call.overhead = overhead();
  call.children = 0;
  call.resumed = true;
  if (!call.serial) return;
  uint32_t parent = below ? below->serial : 0;
  bool has_room = recording_.event_serial < recording_.options.max_events;
  call.serial = call.ghost ? parent : has_room ? ++recording_.event_serial : 0;
  if (call.parent_serial) call.parent_serial = parent;
}

}  // namespace proflens

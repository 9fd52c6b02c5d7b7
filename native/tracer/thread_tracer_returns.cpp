// A call's variables die after its return has been reported. What they free comes off its `net`.
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

constexpr size_t kLatestEvents = 64;  // among which the call's own lie, before those of finalizers

void add_net(MemoryTotals* totals, const int64_t* changes) {
  for (; totals; totals = totals->next) totals->net += changes[totals->device];
}

}  // namespace

void ThreadTracer::expect_release(const void* frame, const Return& latest) {
  if (finalizer_) {
    if (frame == finalizer_) finalizer_ = nullptr;
    if (counters_.latest_return.frame) return;
    finalizer_ = nullptr;  // its end was not reported
  }
  if (counters_.has_released) charge_release();
  const OpenFrame* open = open_frame(frame);
  size_t depth = calls.size();
  while (depth && !calls[depth - 1].frame) --depth;
  const OpenCall* call = depth && calls[depth - 1].frame == frame ? &calls[depth - 1] : nullptr;
  if (call && call->ghost) call = nullptr;
  returned_ = {open && functions_open_[open->function->id] == 1 ? open->function : nullptr,
               call ? call->node.get() : nullptr, call ? call->serial : 0};
  counters_.latest_return = latest;
}

void ThreadTracer::charge_release() {
  int64_t* changes = counters_.released;
  if (returned_.function) add_net(returned_.function->memory, changes);
  if (returned_.node) add_net(returned_.node->memory, changes);
  auto& events = recording_.call_memory_events;
  size_t end = returned_.serial ? events.size() : 0;
  for (size_t i = end - std::min(end, kLatestEvents); i < end; ++i) {
    if (events[i].serial == returned_.serial) events[i].net += changes[events[i].device];
  }
  std::fill_n(changes, recording_.tracker->devices(), 0);
  counters_.has_released = false;
}

}  // namespace proflens

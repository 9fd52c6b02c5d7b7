#include "core/departure.h"

namespace proflens {
namespace {

// Ranges that outlive a call lie above it.
const OpenCall* call_of(Stack<OpenCall>& calls, const void* frame) {
  size_t index = calls.size();
  while (index > 0 && !calls[index - 1].frame) --index;
  const OpenCall* call = index > 0 ? &calls[index - 1] : nullptr;
  return call && call->frame == frame && !call->ghost ? call : nullptr;
}

// Returns the function's totals, unless it is also open further down: recursion counts only there.
MemoryTotals* leave_frame(Track& track, const Function& function, Ticks time) {
  Ticks before = function.time;
  track.leave_frame(Exit::kFinish, time);
  return function.time != before ? function.memory : nullptr;
}

}  // namespace

void Departure::begin(Recording& recording, Track& track, const void* frame, Ticks time) {
  const OpenFrame* open = track.open_frame(frame);
  of_function_ = open ? leave_frame(track, *open->function, time) : nullptr;

  const OpenCall* call = call_of(track.calls, frame);
  const Node* node = call ? call->node.get() : nullptr;
  serial_ = call ? call->serial : 0;
  first_event_ = recording.call_memory_events.size();
  track.leave_call(frame, Exit::kFinish, time);
  end_event_ = recording.call_memory_events.size();
  of_node_ = node ? node->memory : nullptr;

  track_ = &track;
  epoch_ = recording.epoch();
  depth_ = track.frames.size() + track.calls.size();
  nets_.resize(recording.ledger->devices());
  for (size_t device = 0; device < nets_.size(); ++device) nets_[device] = track.share().accounts[device].net;
}

void Departure::finish(Recording& recording) {
  if (recording.epoch() != epoch_) return;
  // A debugger can keep a frame from its return event on. Its release is then no part of the call.
  const Share& share = this_thread().shares[recording.slot()];
  if (!track_->has(share) || track_->frames.size() + track_->calls.size() != depth_) return;
  auto change = [&](size_t device) {
    return device < nets_.size() ? share.accounts[device].net - nets_[device] : 0;
  };
  for (MemoryTotals* totals : {of_function_, of_node_}) {
    for (; totals; totals = totals->next) totals->net += change(totals->device);
  }
  // A timeline's event may be in the log already, so a later one takes its place.
  for (size_t index = first_event_; index < end_event_; ++index) {
    CallMemoryEvent corrected = recording.call_memory_events[index];
    if (corrected.serial != serial_ || !change(corrected.device)) continue;
    corrected.net += change(corrected.device);
    recording.call_memory_events.append([&](CallMemoryEvent& event) { event = corrected; });
  }
}

}  // namespace proflens

// While the variables die, the caller is the running frame again but has not moved on, and the callee's frame
// is still on the data stack.
#include "cpython/returns.h"

#include "cpython/frame_slots.h"
#include "cpython/internals.h"

namespace proflens {
namespace {

const _PyInterpreterFrame& frame_at(const void* address) {
  return *static_cast<const _PyInterpreterFrame*>(address);
}

bool is_generator(const void* frame) { return frame_at(frame).owner == FRAME_OWNED_BY_GENERATOR; }

bool waits_at(RunningFrame caller, const Return& latest) {
  return caller.address() == latest.caller && caller.offset() == latest.offset;
}

}  // namespace

Return return_from(const PyThreadState* thread, const void* frame) {
  const void* previous = frame_at(frame).previous;
  RunningFrame caller(previous);
  if (!caller) return {};
  return {frame, previous, caller.address(), thread->datastack_top, caller.offset(), is_generator(frame)};
}

Return::Stage stage_of(const Return& latest) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread || thread->datastack_top < latest.stack_top) return Return::kOver;
  // This may point anywhere while greenlet replaces the C stack, so it is compared before it is read.
  const void* running = running_frame(thread);
  if (running != latest.previous || thread->datastack_top != latest.stack_top) return Return::kElsewhere;
  return waits_at(RunningFrame(running), latest) ? Return::kReleasing : Return::kOver;
}

bool is_finalizer(const PyThreadState* thread, const void* frame, const Return& latest) {
  const void* stack_top = is_generator(frame) ? thread->datastack_top : frame;
  if (latest.of_generator || stack_top != latest.stack_top) return false;
  RunningFrame running = RunningFrame::innermost(thread);  // the hook of 3.11 gets a frame before it runs
  return waits_at(running.address() == frame ? running.caller() : running, latest);
}

}  // namespace proflens

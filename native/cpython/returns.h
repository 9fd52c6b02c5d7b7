// The interpreter reports a return first, and releases the call's variables afterwards.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

// While the frame is still whole. Empty for a thread's outermost frame.
Return return_from(const PyThreadState* thread, const void* frame);

// Of the calling thread, which needs no GIL.
Return::Stage stage_of(const Return& latest);

// Whether a frame that is just beginning was called by the release of those variables.
bool is_finalizer(const PyThreadState* thread, const void* frame, const Return& latest);

}  // namespace proflens

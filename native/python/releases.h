// Hears when the variables of a function that has returned are gone.
//
// No event tells that. But the last thing that the interpreter releases of a frame is its dict of locals,
// which a function has no need of. So a returning frame gets an empty dict whose release calls back.
#pragma once

#include "core/track.h"

namespace proflens {

// Leaves the frame and its call, and later adds the release to their net memory.
// False, having done nothing, if the frame's variables outlive it or cannot be followed.
bool leave_with_variables(Recording& recording, Track& track, const void* frame, Ticks time);

}  // namespace proflens

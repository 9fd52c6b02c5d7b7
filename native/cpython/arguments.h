// Keeps the lifetime of arguments on Python 3.11 what it is without a frame hook.
//
// Normally a call moves its arguments from the caller's stack into the callee, so `del x` or `x = f(x)`
// there frees a temporary. Under a hook the caller keeps its references until the call returns. For a
// callee that can drop an argument, they are therefore replaced by None, which the caller then releases.
//
// They lie at a depth of the caller's stack that the bytecode gives. None is touched unless the slot below
// them holds the callee.
#pragma once

#include "cpython/code_info.h"

struct _PyInterpreterFrame;

namespace proflens {

void take_arguments_from(_PyInterpreterFrame* caller, _PyInterpreterFrame* callee, CodeInfo& callee_info);

}  // namespace proflens

// Exceptions that were raised into the program, and only happened to land in the recorder's Python code.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

// Takes the pending exception. One of the recorder's own is returned. An interruption, such as Ctrl-C, is
// raised again in the next Python code that this thread runs.
Ref take_own_exception();

}  // namespace proflens

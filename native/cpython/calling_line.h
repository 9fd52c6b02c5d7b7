#pragma once

#include "cpython/session.h"

namespace proflens {

// A line that starts a recording and then goes on, such as `with record(): f()`, sends no line event.
// This opens it. Call it last of all, so that the rest of the start is not charged to that line.
void open_calling_line(Session& session);

}  // namespace proflens

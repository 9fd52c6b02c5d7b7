// The source of line and call events: frame_hook.cpp on 3.11, monitoring.cpp from 3.12 on.
#pragma once

#include "cpython/code_info.h"

namespace proflens {

class Session;

extern const char* const kEngineName;

// Makes the interpreter send what the running sessions need, and no more. False with an exception set.
bool update_engine();

// A session has begun to measure this code. Needs a PythonStateGuard.
void watch_code(CodeInfo& info);

// A range is about to open in a task. From now on, the awaits of the running coroutines are reported.
void follow_awaits(Session& session, PyThreadState* thread);

struct EngineTroubles {
  int64_t deep_stacks;      // times that recursion made the hook step aside
  int64_t foreign_hooks;    // times that another tool held a hook that we needed
  int64_t refused_resizes;  // by numpy, which saw the reference that tracing adds
};

extern EngineTroubles engine_troubles;

}  // namespace proflens

// The source of line and call events: frame_hook.cpp on 3.11, monitoring.cpp from 3.12 on.
#pragma once

#include "cpython/code_info.h"

namespace proflens {

extern const char* const kEngineName;

// Makes the interpreter send what the running sessions need, and no more. False with an exception set.
bool update_engine();

// A session has begun to measure this code. Needs a PythonStateGuard.
void watch_code(CodeInfo& info);

struct EngineTroubles {
  int64_t deep_stacks;    // times that recursion made the hook step aside
  int64_t foreign_hooks;  // times that another tool held a hook that we needed
};

extern EngineTroubles engine_troubles;

}  // namespace proflens

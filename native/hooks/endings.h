// Brings the logs up to date when a process ends without Python's shutdown: by _exit, exit, exec or a signal.
//
// At a fatal signal no Python runs, so GPU times are those last logged and the allocator's summary is absent.
// A C handler of a signal other than SIGTERM that calls _exit inside an allocation loses the last second.
#pragma once

namespace proflens {

// `before_exit` is told who called _exit. That may be a signal handler, but never a vfork child.
void hook_exits(void (*before_exit)(int status, const void* caller));

// Stands in for the default action of fatal signals. The program still sees SIG_DFL, and dies as it would.
void hook_fatal_signals();

}  // namespace proflens

// Brings the logs up to date when a process ends without Python's shutdown: by _exit, exit, exec or a signal.
#pragma once

namespace proflens {

// `before_exit` is told who called _exit. That may be a signal handler, but never a vfork child.
void hook_exits(void (*before_exit)(int status, const void* caller));

// Stands in for the default action of fatal signals. The program still sees SIG_DFL, and dies as it would.
void hook_fatal_signals();

}  // namespace proflens

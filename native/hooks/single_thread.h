// What a process may do only while it has one thread must work although ours run beside the program's.
#pragma once

namespace proflens {

// Our threads end, and start again: around a fork, `unshare` and `setns`. Pauses nest.
void pause_own_threads();
void resume_own_threads();

struct Interpreter {
  bool (*contains)(const void* code);
  void (*patch_under_gil)();  // new libraries, if the calling thread holds the main interpreter's
};

void hook_single_thread_calls(Interpreter interpreter);

}  // namespace proflens

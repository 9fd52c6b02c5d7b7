// Getting from inside an allocator to a place where Python code can run, out of the program's sight.
#pragma once

#include <functional>
#include <vector>

#include "cpython/interpreter.h"

namespace proflens {

// Has this thread call `on_safe_point` soon, with the GIL and between two instructions. It needs no GIL and
// allocates nothing. The call may never come, or come on another thread, so whoever still needs it asks
// again.
void request_safe_point(void (*on_safe_point)());
// The same from a thread that runs no Python code, for one of these threads, by their system ids.
void request_safe_point_of(const std::vector<int>& threads, void (*on_safe_point)());

// Runs `work` with the GIL on a new thread, while this one waits without it. Signal handlers, exceptions from
// other threads, trace functions and torch's modes all belong to a thread, so `work` meets none of the
// program's. It must import nothing: the waiting thread may hold a module's lock. Returns the nanoseconds of
// processor time that it took.
int64_t run_on_helper_thread(const std::function<void()>& work);
inline Shared<int> helper_system_id{-1};  // which the sampler leaves out
// Those of other threads, which must not outlast the interpreter or be cut off by a fork.
void wait_for_helper_threads();

}  // namespace proflens

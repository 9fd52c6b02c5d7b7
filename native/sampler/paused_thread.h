#pragma once

#include <atomic>

namespace proflens {

// The system's id of a thread of the program's that stands still for the recorder's own work, or -1. That
// wait is not its line's, so its samples are left out.
inline std::atomic<int> paused_system_id{-1};

}  // namespace proflens

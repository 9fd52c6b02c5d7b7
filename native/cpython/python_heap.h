// Counts the small objects that pymalloc hands out of its own pools. Larger ones reach the C heap's hooks.
#pragma once

#include <cstdint>

namespace proflens {

void hook_arenas();       // for good; under sampling, objects count by the arena
void hook_python_heap();  // under tracing, they count one by one
void unhook_python_heap();

extern bool pools_are_known;

// False under another allocator or under tracemalloc; small objects then count by the arena.
inline bool counts_small_objects() { return pools_are_known; }

int64_t untouched_in_newest_arena();  // in bytes; it needs no GIL

struct ArenaUse {
  int64_t bytes = 0, live = 0;
};

// Of the arenas that came since they were hooked, from the pools' headers in a few of them. Needs the GIL.
ArenaUse use_of_arenas();

}  // namespace proflens

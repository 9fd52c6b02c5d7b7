// Counts the small objects that pymalloc hands out of its own pools. Larger ones reach the C heap's hooks.
#pragma once

namespace proflens {

void hook_arenas();       // for good; under sampling, objects count by the arena
void hook_python_heap();  // under tracing, they count one by one
void unhook_python_heap();

extern bool pools_are_known;

// False under another allocator or under tracemalloc; small objects then count by the arena.
inline bool counts_small_objects() { return pools_are_known; }

}  // namespace proflens

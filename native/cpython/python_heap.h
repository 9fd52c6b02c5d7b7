// Counts the small objects that pymalloc hands out of its own pools. Larger ones reach the C heap's hooks.
#pragma once

namespace proflens {

void hook_python_heap();
void unhook_python_heap();

extern bool pools_are_known;

// False under another allocator or under tracemalloc; small objects then count by the arena.
inline bool counts_small_objects() { return pools_are_known; }

}  // namespace proflens

// What a thread that samples needs in order to wake at fair moments.
#pragma once

#include <cstdint>

namespace proflens {

// Ticks are jittered, so that they never fall in step with a loop. The program's generators are left alone.
uint64_t next_random();
void prepare_sampling_thread();

}  // namespace proflens

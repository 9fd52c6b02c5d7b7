// What a program asks of CUDA's or HIP's runtime: waits for the device, and captures of graphs.
#pragma once

#include <vector>

namespace proflens {

void hook_gpu_runtime();

// On any thread. A question to the runtime from any other would break the capture.
bool gpu_is_capturing();

// Whether all streams of these devices have finished in time. A device that hangs does not hold the caller.
bool wait_for_gpus(std::vector<int> devices, double seconds);

// While on, the buffers that CUPTI is given for its records are not the program's.
void own_cupti_buffers(bool on);

// Once Kineto has started, one of its destructors waits for a thread that a forked child does not have. From
// this call on, such a child's `exit` leaves out the destructors that were registered before it.
void let_forks_exit();

}  // namespace proflens

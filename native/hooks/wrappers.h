// Wrappers that count and time calls into MPI, OpenMP, NCCL and torch.distributed.
#pragma once

#include <cstddef>
#include <memory>

#include "platform/patcher.h"
#include "profile/collector.h"

namespace proflens {

// Each applies its patches on the first call, and returns how many slots they have taken so far.
size_t hook_mpi();
size_t hook_openmp();
size_t hook_nccl();
size_t hook_torch_waits();
size_t hook_gloo();

size_t hook_family(Family family);

// What the sampler needs to know of.
void hook_signal_waits();

// While it lives, what gloo queues on this thread is part of the call, which runs until all of it is done.
class Launch {
 public:
  explicit Launch(const NativeCall& call);
  ~Launch();
  Launch(const Launch&) = delete;

  const NativeCall call;
  std::shared_ptr<Lap> lap;
  Launch* const outer;
};

// Patches that are applied when first wanted. Its owner must never destroy it.
class PatchSet {
 public:
  std::vector<Patch> patches;

  size_t apply();  // returns how many slots they have taken

 private:
  bool applied_ = false;
};

}  // namespace proflens

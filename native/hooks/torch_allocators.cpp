// torch's allocators, found by their mangled names. A changed signature changes the name, so a torch
// that differs is left unpatched rather than called wrongly.
#include <iterator>

#include "hooks/allocators.h"
#include "platform/patcher.h"
#include "profile/operator_profile.h"

namespace proflens {
namespace {

struct Device {  // c10::Device
  int8_t type;
  int8_t index;

  bool is_gpu() const { return (type == 1 || type == 6) && index >= 0; }  // CUDA or HIP
};

std::atomic<size_t> gpu_events{0};

const NativeFunction alloc_cpu_function(Family::kMalloc, "c10::alloc_cpu");

void* (*real_alloc_cpu)(size_t);
void (*real_free_cpu)(void*);
void (*real_report)(void*, int64_t, size_t, size_t, Device);
void (*real_report_failure)(int64_t, size_t, size_t, Device);

// Tensors are listed whatever their size: on aarch64 they come from a private mimalloc that no other
// hook sees, and nothing says how large one was when it is freed.
void* on_alloc_cpu(size_t size) {
  locals.tensor_bytes += size;
  if (!wrapped(alloc_cpu_function, size) && !counting_allocations()) return real_alloc_cpu(size);
  if (size >= kLargeSize) {
    OperatorPause pause;
    announce_on_cpu(size);
  }
  RecursionGuard recursion_guard;
  void* block;
  try {
    block = real_alloc_cpu(size);
  } catch (...) {
    each_accountant(collector.counts_cpu, [&](Accountant& accountant) { accountant.fail(-1, size); });
    throw;
  }
  OperatorPause pause;
  if (block)
    each_accountant(collector.counts_cpu, [&](Accountant& accountant) { accountant.add(block, size); });
  return block;
}

void on_free_cpu(void* block) {
  if (!block || !counting_allocations()) return real_free_cpu(block);
  bool listed = false;
  each_accountant(collector.counts_cpu, [&](Accountant& accountant) {
    OperatorPause pause;
    int64_t size = accountant.tracker.size_of(uintptr_t(block));
    accountant.announce(-1, -size);
    listed |= size && accountant.remove(block, size);
  });
  if (!listed) return real_free_cpu(block);  // older than the recording; the heap hook knows its size
  wrapped(free_function, -1);
  RecursionGuard recursion_guard;
  real_free_cpu(block);
}

// Runs under the caching allocator's lock, so it must never wait for the GIL.
void on_report(void* block, int64_t change, size_t allocated, size_t reserved, Device device) {
  if (device.is_gpu()) {
    locals.tensor_bytes += std::max<int64_t>(change, 0);
    gpu_events.fetch_add(1, std::memory_order_relaxed);
    each_accountant(collector.counts_gpu, [&](Accountant& accountant) {
      accountant.report(device.index, block, change, allocated, reserved, 0, on_autograd_thread());
    });
  }
  real_report(block, change, allocated, reserved, device);
}

// The caching allocator says so just before it raises torch.OutOfMemoryError.
void on_report_failure(int64_t size, size_t allocated, size_t reserved, Device device) {
  if (device.is_gpu()) {
    each_accountant(collector.counts_gpu, [&](Accountant& accountant) {
      accountant.report(device.index, nullptr, 0, allocated, reserved);
      accountant.fail(device.index, size, on_autograd_thread());
    });
  }
  real_report_failure(size, allocated, reserved, device);
}

Patch patches[] = {
    make_patch("_ZN3c109alloc_cpuEm", on_alloc_cpu, real_alloc_cpu, true),
    make_patch("_ZN3c108free_cpuEPv", on_free_cpu, real_free_cpu, true),
    make_patch("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE", on_report, real_report),
    make_patch("_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE", on_report_failure, real_report_failure),
};

}  // namespace

void hook_torch() {
  if (patches[2].watched_library) return patch_new_libraries();
  patches[2].watched_library = "libc10_";  // libc10_cuda or libc10_hip
  add_patches(patches, std::size(patches));
  hook_tensor_shapes();
}

size_t hooked_cpu_tensor_slots() { return patches[0].slots; }
size_t hooked_cuda_allocator_slots() { return patches[2].watched_slots; }
size_t cuda_allocator_events() { return gpu_events; }

}  // namespace proflens

#include "hooks/gpu_runtime.h"

#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <mutex>
#include <utility>

#include "platform/own_thread.h"
#include "platform/patcher.h"
#include "profile/threads.h"

namespace proflens {
namespace {

enum class Kind { kWait, kBeginCapture, kEndCapture };

// Each takes at most six arguments, all in registers. A copy waits for the work before it unless its host
// memory is pinned, whatever its name says, and so does a free.
constexpr struct {
  const char* name;
  Kind kind = Kind::kWait;
} kCalls[] = {
    {"cudaDeviceSynchronize"},
    {"cudaStreamSynchronize"},
    {"cudaStreamSynchronize_ptsz"},
    {"cudaEventSynchronize"},
    {"cudaMemcpy"},
    {"cudaMemcpyAsync"},
    {"cudaFree"},
    {"cuCtxSynchronize"},
    {"cuStreamSynchronize"},
    {"cuEventSynchronize"},
    {"hipDeviceSynchronize"},
    {"hipStreamSynchronize"},
    {"hipEventSynchronize"},
    {"hipMemcpy"},
    {"hipMemcpyAsync"},
    {"hipMemcpyWithStream"},
    {"hipFree"},
    {"cudaStreamBeginCapture", Kind::kBeginCapture},
    {"cudaStreamEndCapture", Kind::kEndCapture},
    {"hipStreamBeginCapture", Kind::kBeginCapture},
    {"hipStreamEndCapture", Kind::kEndCapture},
};

using Word = uintptr_t;
int (*real[std::size(kCalls)])(Word, Word, Word, Word, Word, Word);
std::atomic<int> captures{0};

// One may have begun before the hooks were set.
void count_ended_capture() {
  for (int open = captures; open && !captures.compare_exchange_weak(open, open - 1);) continue;
}

// The runtimes spin as they wait, so the kernel would call the thread running.
template <size_t kIndex>
int on_call(Word a, Word b, Word c, Word d, Word e, Word f) {
  constexpr Kind kind = kCalls[kIndex].kind;
  Thread& thread = this_thread();
  captures += kind == Kind::kBeginCapture;
  bool before = std::exchange(thread.waits_for_gpu, kind == Kind::kWait);
  int status = real[kIndex](a, b, c, d, e, f);
  thread.waits_for_gpu = before;
  if (kind == Kind::kEndCapture || (kind == Kind::kBeginCapture && status)) count_ended_capture();
  return status;
}

// CUPTI asks for a buffer inside whichever launch has filled the last one.
using BufferRequest = void (*)(uint8_t**, size_t*, size_t*);
int (*real_register)(BufferRequest, void*);
std::atomic<BufferRequest> real_request;
std::atomic<bool> owns_buffers{false};

void on_buffer_request(uint8_t** buffer, size_t* size, size_t* most_records) {
  int is_ours = owns_buffers;
  locals.untracked += is_ours;
  real_request.load()(buffer, size, most_records);
  locals.untracked -= is_ours;
}

int on_register(BufferRequest request, void* completion) {
  if (request) real_request = request;
  return real_register(request ? on_buffer_request : nullptr, completion);
}

template <size_t... kIndices>
void hook(std::index_sequence<kIndices...>) {
  static Patch patches[] = {
      make_patch(kCalls[kIndices].name, on_call<kIndices>, real[kIndices], true)...,
      make_patch("cuptiActivityRegisterCallbacks", on_register, real_register, true),
  };
  // Two versions of a runtime can be loaded at once, and a slot that is not yet bound could mean either.
  for (Patch& patch : patches) patch.rival = 0;
  add_patches(patches, std::size(patches));
}

template <typename Function>
Function* find_either(const char* cuda, const char* hip) {
  void* found = find_definition(cuda);
  return reinterpret_cast<Function*>(found ? found : find_definition(hip));
}

struct DeviceWait {
  std::vector<int> devices;
  std::mutex mutex;
  std::condition_variable ended;
  bool is_over = false;
};

void* synchronise(void* argument) {
  locals.untracked = 1;
  std::unique_ptr<std::shared_ptr<DeviceWait>> held(static_cast<std::shared_ptr<DeviceWait>*>(argument));
  DeviceWait& wait = **held;
  auto set_device = find_either<int(int)>("cudaSetDevice", "hipSetDevice");
  auto finish = find_either<int()>("cudaDeviceSynchronize", "hipDeviceSynchronize");
  for (int device : wait.devices) {
    if (set_device && finish && set_device(device) == 0) finish();
  }
  std::lock_guard guard(wait.mutex);
  wait.is_over = true;
  wait.ended.notify_one();
  return nullptr;
}

}  // namespace

void hook_gpu_runtime() {
  static bool hooked = (hook(std::make_index_sequence<std::size(kCalls)>()), true);
  (void)hooked;
}

bool gpu_is_capturing() { return captures; }
void own_cupti_buffers(bool on) { owns_buffers = on; }

void let_forks_exit() {
  static const pid_t parent = getpid();
  auto leave = [](int status, void*) {
    if (getpid() != parent) fflush(nullptr), _exit(status);
  };
  [[maybe_unused]] static int registered = on_exit(leave, nullptr);
}

// No call tells of all streams without blocking, so another thread blocks.
bool wait_for_gpus(std::vector<int> devices, double seconds) {
  auto wait = std::make_shared<DeviceWait>();
  wait->devices = std::move(devices);
  auto held = std::make_unique<std::shared_ptr<DeviceWait>>(wait);
  pthread_t thread;
  if (SignalsBlocked inherited; pthread_create(&thread, nullptr, synchronise, held.get()) != 0) return false;
  held.release();
  std::unique_lock guard(wait->mutex);
  bool in_time =
      wait->ended.wait_for(guard, std::chrono::duration<double>(seconds), [&] { return wait->is_over; });
  guard.unlock();
  in_time ? pthread_join(thread, nullptr) : pthread_detach(thread);
  return in_time;
}

}  // namespace proflens

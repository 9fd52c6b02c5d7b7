#include "cpython/object_sampler.h"

#include "cpython/interpreter.h"
#include "profile/recording.h"
#include "profile/stack_profile.h"

namespace proflens {
namespace {

constexpr int64_t kMeanGap = 2048;  // bytes
constexpr int kMostSamples = 8000, kMostCalls = 1'500'000;

struct Sample {
  uint32_t line;
  int64_t bytes;
};

struct State {
  PyMemAllocatorEx real;
  bool is_installed = false;
  Recording* recording = nullptr;
  int samples_left = 0, calls_left = 0;
  int64_t until_sample = 0;
  uint64_t random = 1;
  FlatMap<Sample> alive;
};

State& state = *new State;

void* on_malloc(void* context, size_t size);

// Whatever has wrapped the hooks since keeps them. They then only forward.
void uninstall() {
  state.samples_left = state.calls_left = 0;
  PyMemAllocatorEx current;
  PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &current);
  if (current.malloc != on_malloc) return;
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &state.real);
  state.is_installed = false;
}

void note(void* block, size_t size) {
  state.random = state.random * 6364136223846793005u + 1;
  state.until_sample = (state.random >> 33) % (2 * kMeanGap);
  state.samples_left -= 1;
  CollectorLock lock;
  if (collector.slots[state.recording->slot()].recording != state.recording) return;  // as in a forked child
  if (StackProfile::Followed* own = state.recording->stacks->locate_own())
    state.alive[uintptr_t(block)] = {own->site().line, std::max<int64_t>(size, kMeanGap)};
}

void* on_malloc(void* context, size_t size) {
  void* block = state.real.malloc(context, size);
  bool counts = state.samples_left && block && size < kLargeSize && !locals.untracked;
  if (counts && (state.until_sample -= size) <= 0) note(block, size);
  return block;
}

void forget(void* block) {
  if (!state.calls_left) return;
  Sample sample;
  state.alive.take(uintptr_t(block), sample);
  if (--state.calls_left == 0) uninstall();
}

void* on_realloc(void* context, void* block, size_t size) {
  return forget(block), state.real.realloc(context, block, size);
}

void on_free(void* context, void* block) { forget(block), state.real.free(context, block); }

}  // namespace

bool start_sampling_objects(Recording& recording) {
  if (state.recording || !recording.stacks || PyInterpreterState_Next(PyInterpreterState_Head()))
    return false;
  state.recording = &recording;
  state.samples_left = kMostSamples, state.calls_left = kMostCalls;
  if (std::exchange(state.is_installed, true)) return true;
  PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &state.real);
  PyMemAllocatorEx hooks{state.real.ctx, on_malloc, state.real.calloc, on_realloc, on_free};
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &hooks);
  return true;
}

void pause_sampling_objects() { state.samples_left = 0; }

std::map<uint32_t, int64_t> stop_sampling_objects(const Recording* recording) {
  std::map<uint32_t, int64_t> bytes;
  if (!state.recording || (recording && recording != state.recording)) return bytes;
  RecursionGuard recursion_guard;
  uninstall();
  state.alive.each([&](uint64_t, const Sample& sample) { bytes[sample.line] += sample.bytes; });
  state.alive = {}, state.recording = nullptr;
  return bytes;
}

}  // namespace proflens

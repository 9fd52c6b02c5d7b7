// Two simulated cards, behind the libraries that torch's CUDA build loads. They compute nothing, but work
// takes time on its stream, waits block, a capture breaks where a real one does, and a forked child is
// refused.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <mutex>

struct CUstream_st {
  int device, number;
  int64_t free_at;  // on the monotonic clock, in nanoseconds
};

namespace card {

constexpr int kCount = 2;
constexpr size_t kCapacity = size_t{16} << 30;

struct Launch {
  const char* kernel;  // null for a call that queues no work
  int call;            // CUPTI's number for the function
  int device, stream;
  int64_t called, start, end;
};

extern std::recursive_mutex lock;
extern void (*observer)(const Launch&);
extern bool has_context[kCount];
extern thread_local int current;

int64_t now();
cudaError_t fail(cudaError_t error);
cudaError_t enter();  // begins every call that needs a context
CUstream_st& stream_of(cudaStream_t stream);
cudaError_t launch(cudaStream_t stream, const char* kernel, int64_t duration);
void note_call(int call);

// For a call that no thread may make while a graph is captured. It breaks that capture.
cudaError_t enter_outside_capture();
cudaError_t wait_until(int64_t time);

}  // namespace card

#define CARD_TRY(call) \
  if (cudaError_t error = (call)) return error
#define CARD_CALL(entry)              \
  std::unique_lock guard(card::lock); \
  CARD_TRY(card::entry())

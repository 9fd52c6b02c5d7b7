// Streams, events, kernels and graphs.
#include <cupti_runtime_cbid.h>
#include <time.h>

#include <cstring>
#include <list>
#include <map>
#include <utility>

#include "card.h"

struct CUevent_st {
  int64_t time = 0;
};

struct CUgraph_st {
  int64_t duration;
};

namespace card {

void (*observer)(const Launch&);

namespace {

constexpr int64_t kKernelTime = 2000;

CUstream_st default_streams[kCount] = {{0, 7}, {1, 7}};
auto& streams = *new std::list<CUstream_st>;
auto& kernel_names = *new std::map<const void*, const char*>;

struct {
  CUstream_st* stream;
  bool is_broken;
  unsigned long long number;
  CUgraph_st* graph;
} capture;

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

thread_local struct {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
} configuration;

}  // namespace

int64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

CUstream_st& stream_of(cudaStream_t stream) {
  return uintptr_t(stream) > uintptr_t(cudaStreamPerThread) ? *stream : default_streams[current];
}

cudaError_t enter_outside_capture() {
  CARD_TRY(enter());
  if (!capture.stream || capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  capture.is_broken = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}

cudaError_t launch(cudaStream_t given, const char* kernel, int64_t duration) {
  CARD_CALL(enter);
  CUstream_st& stream = stream_of(given);
  if (&stream == capture.stream) return capture.graph->duration += duration, cudaSuccess;
  int64_t called = now(), start = std::max(stream.free_at, called);
  stream.free_at = start + duration;
  constexpr int kCall = CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000;
  if (observer) observer({kernel, kCall, stream.device, stream.number, called, start, stream.free_at});
  return cudaSuccess;
}

void note_call(int call) {
  if (observer) observer({nullptr, call, current, 0, now()});
}

// It spins, as the real one does.
cudaError_t wait_until(int64_t time) {
  while (now() < time) continue;
  return cudaSuccess;
}

}  // namespace card

using namespace card;

cudaError_t cudaDeviceSynchronize() {
  CARD_CALL(enter_outside_capture);
  note_call(CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020);
  int64_t end = default_streams[current].free_at;
  for (const CUstream_st& stream : streams)
    end = stream.device == current ? std::max(end, stream.free_at) : end;
  guard.unlock();
  return wait_until(end);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -3, cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  CARD_CALL(enter);
  return *stream = &streams.emplace_back(CUstream_st{current, int(streams.size()) + 13}), cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  CARD_CALL(enter_outside_capture);
  int64_t end = stream_of(stream).free_at;
  guard.unlock();
  return wait_until(end);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  CARD_CALL(enter_outside_capture);
  return stream_of(stream).free_at <= now() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  CARD_CALL(enter);
  return stream_of(stream).free_at = std::max(stream_of(stream).free_at, event->time), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return *event = new CUevent_st, enter();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  CARD_TRY(enter());
  return delete event, cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  CARD_CALL(enter);
  return event->time = std::max(stream_of(stream).free_at, now()), cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  CARD_CALL(enter_outside_capture);
  return event->time <= now() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  CARD_CALL(enter_outside_capture);
  guard.unlock();
  return wait_until(event->time);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  CARD_CALL(enter);
  if (std::max(start->time, end->time) > now()) return fail(cudaErrorNotReady);
  return *milliseconds = (end->time - start->time) / 1e6, cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  CARD_CALL(enter);
  return capture = {&stream_of(stream), false, capture.number + 1, new CUgraph_st{}}, cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  CARD_CALL(enter);
  capture.stream = nullptr;
  return *graph = capture.graph, capture.is_broken ? fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  CARD_CALL(enter);
  *status =
      &stream_of(stream) == capture.stream ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* number, cudaGraph_t* graph, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t* dependencies) {
  if (number) *number = capture.number;
  if (graph) *graph = capture.graph;
  if (dependencies) *dependencies = 0;
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  return *count = graph->duration > 0, cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long) {
  return *instance = reinterpret_cast<cudaGraphExec_t>(new CUgraph_st(*graph)), cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream) {
  return launch(stream, "graph", reinterpret_cast<CUgraph_st*>(instance)->duration);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return delete graph, cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(instance));
}

// `torch.cuda._sleep` takes a nanosecond for each cycle.
cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t, cudaStream_t stream) {
  CARD_CALL(enter);
  const char* name = kernel_names.count(kernel) ? kernel_names[kernel] : "kernel";
  return launch(stream, name,
                strstr(name, "spin_kernel") ? *static_cast<int64_t*>(arguments[0]) : kKernelTime);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* kernel, void** arguments) {
  return cudaLaunchKernel(kernel, {}, {}, arguments, 0, launch->stream);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024, attributes->ptxVersion = attributes->binaryVersion = 90;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t,
                                                                   unsigned) {
  return *blocks = 2, cudaSuccess;
}

// What nvcc makes of `kernel<<<...>>>()`.
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) {
  std::lock_guard guard(lock);
  kernel_names[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return configuration = {grid, block, shared, stream}, 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  *grid = configuration.grid, *block = configuration.block;
  return *shared = configuration.shared, *stream = configuration.stream, cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return *handle = kernel, cudaSuccess; }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, {}, {}, arguments, 0, stream);
}
}

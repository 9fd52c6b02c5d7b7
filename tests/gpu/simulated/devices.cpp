// Devices, errors and memory.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <utility>

#include "card.h"

namespace card {

std::recursive_mutex lock;
bool has_context[kCount];
thread_local int current;

namespace {

thread_local cudaError_t last_error;
bool is_forked;

struct Block {
  size_t size;
  int device;  // -1 for pinned host memory
};

auto& blocks = *new std::map<const char*, Block>;
size_t used[kCount], most_used[kCount];

cudaError_t start() {
  [[maybe_unused]] static int registered = pthread_atfork(
      [] { lock.lock(); }, [] { lock.unlock(); }, [] { new (&lock) std::recursive_mutex, is_forked = true; });
  return is_forked ? fail(cudaErrorInitializationError) : cudaSuccess;
}

const Block* block_at(const void* address) {
  auto above = blocks.upper_bound(static_cast<const char*>(address));
  if (above == blocks.begin()) return nullptr;
  --above;
  return address < above->first + above->second.size ? &above->second : nullptr;
}

// Only reserved, so that it does not count as RAM.
cudaError_t allocate(void** address, size_t size, int device) {
  if (device >= 0 && used[device] + size > kCapacity) return fail(cudaErrorMemoryAllocation);
  *address =
      mmap(nullptr, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  blocks[static_cast<char*>(*address)] = {size, device};
  if (device >= 0) most_used[device] = std::max(most_used[device], used[device] += size);
  return cudaSuccess;
}

cudaError_t release(void* address) {
  auto found = blocks.extract(static_cast<char*>(address));
  if (!found) return cudaSuccess;
  if (found.mapped().device >= 0) used[found.mapped().device] -= found.mapped().size;
  munmap(address, found.mapped().size + 1);
  return cudaSuccess;
}

}  // namespace

cudaError_t fail(cudaError_t error) { return last_error = error; }

cudaError_t enter() {
  CARD_TRY(start());
  has_context[current] = true;
  return cudaSuccess;
}

}  // namespace card

using namespace card;

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorInitializationError: return "initialization error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    default: return "not simulated";
  }
}

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = kCount, start(); }
cudaError_t cudaGetDevice(int* device) { return *device = current, start(); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kCount) return fail(cudaErrorInvalidDevice);
  return current = device, enter();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
  *card = {"Simulated GPU"};
  card->totalGlobalMem = kCapacity;
  card->major = 9, card->multiProcessorCount = 64, card->warpSize = 32;
  card->maxThreadsPerBlock = 1024, card->maxThreadsPerMultiProcessor = 2048,
  card->maxBlocksPerMultiProcessor = 32;
  card->regsPerBlock = card->regsPerMultiprocessor = 65536;
  card->sharedMemPerBlock = card->sharedMemPerBlockOptin = card->sharedMemPerMultiprocessor = 48 << 10;
  for (int axis = 0; axis < 3; ++axis) card->maxThreadsDim[axis] = 1024, card->maxGridSize[axis] = INT32_MAX;
  return start();
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return *value = 1, start(); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return *can = 0, start(); }

cudaError_t cudaMalloc(void** address, size_t size) {
  CARD_CALL(enter_outside_capture);
  return allocate(address, size, current);
}

cudaError_t cudaMallocAsync(void** address, size_t size, cudaStream_t stream) {
  CARD_CALL(enter);
  return allocate(address, size, stream_of(stream).device);
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
  CARD_CALL(enter_outside_capture);
  return allocate(address, size, -1);
}

cudaError_t cudaFree(void* address) {
  if (address) CARD_TRY(cudaDeviceSynchronize());
  return cudaFreeAsync(address, nullptr);
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t) {
  CARD_CALL(enter);
  return release(address);
}

cudaError_t cudaFreeHost(void* address) { return cudaFreeAsync(address, nullptr); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  CARD_CALL(enter);
  return *total = kCapacity, *free = kCapacity - used[current], cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  CARD_CALL(enter);
  const Block* block = block_at(address);
  *attributes = {!block              ? cudaMemoryTypeUnregistered
                 : block->device < 0 ? cudaMemoryTypeHost
                                     : cudaMemoryTypeDevice,
                 block ? std::max(block->device, 0) : 0};
  return cudaSuccess;
}

// One to or from memory that is not pinned waits for its stream.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  CARD_CALL(enter);
  CARD_TRY(launch(stream, "Memcpy", 1000 + size / 50));
  if (kind == cudaMemcpyDeviceToDevice) return cudaSuccess;
  bool is_pinned = block_at(to) && block_at(from);
  memcpy(to, from, size);
  guard.unlock();
  return is_pinned ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  CARD_TRY(cudaMemcpyAsync(to, from, size, kind, nullptr));
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t stream) {
  return launch(stream, "Memset", 1000);
}

// The pool of `backend:cudaMallocAsync`, which is a device's number plus one.
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return *pool = reinterpret_cast<cudaMemPool_t>(uintptr_t(device) + 1), start();
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  CARD_CALL(enter_outside_capture);
  bool is_high = attribute == cudaMemPoolAttrReservedMemHigh || attribute == cudaMemPoolAttrUsedMemHigh;
  *static_cast<uint64_t*>(value) = (is_high ? most_used : used)[uintptr_t(pool) - 1];
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return start(); }
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return start(); }

cudaError_t cudaDeviceGetGraphMemAttribute(int, cudaGraphMemAttributeType, void* value) {
  return *static_cast<uint64_t*>(value) = 0, start();
}

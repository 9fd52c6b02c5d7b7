// The little that torch asks of the driver itself.
#include <cuda.h>

#include "card.h"

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  return *flags = 0, *is_active = card::has_context[device], CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  bool& exists = card::has_context[card::current];
  return *context = exists ? reinterpret_cast<CUcontext>(&exists) : nullptr, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext*, CUdevice device) {
  return card::has_context[device] = true, CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
CUresult cuLogsRegisterCallback(CUlogsCallback, void*, CUlogsCallbackHandle*) { return CUDA_SUCCESS; }
CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle) { return CUDA_SUCCESS; }
CUresult cuLogsCurrent(CUlogIterator* position, unsigned) { return *position = 0, CUDA_SUCCESS; }
CUresult cuLogsDumpToMemory(CUlogIterator*, char*, size_t* size, unsigned) { return *size = 0, CUDA_SUCCESS; }

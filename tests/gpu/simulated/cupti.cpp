// CUPTI's records of launches and kernels, in buffers that it asks Kineto for.
#include <cupti.h>
#include <pthread.h>

#include <vector>

#include "card.h"

namespace {

union Record {
  CUpti_Activity any;
  CUpti_ActivityAPI call;
  CUpti_ActivityKernel10 kernel;
};

struct Buffer {
  Record* records;
  size_t count, capacity;
};

// Kineto's clock, and the card's at that moment.
struct Moment {
  uint64_t theirs;
  int64_t ours;
};

CUpti_BuffersCallbackRequestFunc request;
CUpti_BuffersCallbackCompleteFunc complete;
CUpti_TimestampCallbackFunc timestamp;
auto& buffers = *new std::vector<Buffer>;
Moment began;
uint32_t correlation;

Moment moment() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return {timestamp ? timestamp() : time.tv_sec * 1'000'000'000ull + time.tv_nsec, card::now()};
}

void take_buffer() {
  uint8_t* start = nullptr;
  size_t size = 0, most_records = 0;
  request(&start, &size, &most_records);
  if (start && size) buffers.push_back({reinterpret_cast<Record*>(start), 0, size / sizeof(Record)});
}

void add(const Record& record) {
  auto has_room = [] { return !buffers.empty() && buffers.back().count < buffers.back().capacity; };
  if (!has_room()) take_buffer();
  if (has_room()) buffers.back().records[buffers.back().count++] = record;
}

void observe(const card::Launch& launch) {
  Record record{};
  record.call = {CUPTI_ACTIVITY_KIND_RUNTIME, CUpti_CallbackId(launch.call), uint64_t(launch.called),
                 uint64_t(card::now())};
  record.call.threadId = uint32_t(pthread_self());
  record.call.correlationId = ++correlation;
  add(record);
  if (!launch.kernel) return;
  CUpti_ActivityKernel10& kernel = record.kernel = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};
  kernel.start = launch.start, kernel.end = launch.end, kernel.name = launch.kernel;
  kernel.deviceId = launch.device, kernel.streamId = launch.stream, kernel.correlationId = correlation;
  kernel.gridX = kernel.gridY = kernel.gridZ = kernel.blockX = kernel.blockY = kernel.blockZ = 1;
  add(record);
}

}  // namespace

// For the tests: as if so many buffers' worth of kernels had run.
extern "C" void simulatedSpendBuffers(int count) {
  std::lock_guard guard(card::lock);
  for (; count > 0; --count) {
    take_buffer();
    buffers.back().capacity = buffers.back().count;
  }
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_completion) {
  return request = on_request, complete = on_completion, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc read) {
  return timestamp = read, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind) {
  std::lock_guard guard(card::lock);
  return began = moment(), card::observer = observe, CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind) {
  std::lock_guard guard(card::lock);
  return card::observer = nullptr, CUPTI_SUCCESS;
}

// A kernel that has not finished is lost.
CUptiResult cuptiActivityFlushAll(uint32_t) {
  std::lock_guard guard(card::lock);
  Moment now = moment();
  double rate = double(now.theirs - began.theirs) / (now.ours - began.ours);
  auto in_their_clock = [&](uint64_t time) {
    return began.theirs + uint64_t((int64_t(time) - began.ours) * rate);
  };
  auto convert = [&](auto& timed) {
    timed.start = in_their_clock(timed.start), timed.end = in_their_clock(timed.end);
  };
  for (auto [records, count, capacity] : buffers) {
    size_t kept = 0;
    for (Record* record = records; record < records + count; ++record) {
      bool is_call = record->any.kind == CUPTI_ACTIVITY_KIND_RUNTIME;
      if (!is_call && int64_t(record->kernel.end) > now.ours) continue;
      is_call ? convert(record->call) : convert(record->kernel);
      records[kept++] = *record;
    }
    complete(nullptr, 0, reinterpret_cast<uint8_t*>(records), capacity * sizeof(Record),
             kept * sizeof(Record));
  }
  buffers.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t size, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + sizeof(Record) : buffer;
  if (next >= buffer + size) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  return *record = reinterpret_cast<CUpti_Activity*>(next), CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain, uint32_t call, const char** name) {
  *name = call == CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000 ? "cudaLaunchKernel_v7000"
                                                                  : "cudaDeviceSynchronize_v3020";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t* version) { return *version = CUPTI_API_VERSION, CUPTI_SUCCESS; }
CUptiResult cuptiGetResultString(CUptiResult, const char** text) {
  return *text = "not simulated", CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* count) {
  return *count = 0, CUPTI_SUCCESS;
}
CUptiResult cuptiActivityEnableCudaEventDeviceTimestamps(uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableDriverApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityEnableRuntimeApi(CUpti_CallbackId, uint8_t) { return CUPTI_SUCCESS; }
CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind, uint64_t*) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute, size_t*, void*) { return CUPTI_SUCCESS; }
CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc, void*) { return CUPTI_SUCCESS; }
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return CUPTI_SUCCESS; }
CUptiResult cuptiEnableDomain(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiFinalize() { return CUPTI_SUCCESS; }

CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}

// What the recorder keeps for each operating-system thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "memory/allocation_info.h"
#include "platform/clock.h"

namespace proflens {

constexpr int kMaxRecordings = 8;  // at one time, in one process

class OperatorProfile;
class ThreadOperators;
class ThreadTracer;

// What one thread has allocated on one device. Only that thread writes it.
struct Account {
  Shared<int64_t> allocated, net;
  Shared<int64_t> net_high;  // since the thread's last event

  PROFLENS_INLINE void add(int64_t change) {
    int64_t level = net + change;
    net = level;
    if (change > 0) {
      allocated += change;
      net_high.raise(level);
    }
  }
};

// Where a thread was as a call returned. The addresses are the interpreter's, and only it reads them.
struct Return {
  enum Stage { kElsewhere, kReleasing, kOver };  // of the call's variables

  const void* frame = nullptr;
  const void *previous = nullptr, *caller = nullptr;  // the former may only mark a call from C
  const void* stack_top = nullptr;
  int offset = 0;  // the caller's
  bool of_generator = false;
};

// What the core asks of the interpreter.
struct Host {
  bool (*runs_python)();                     // whether this thread is inside Python code; needs no GIL
  bool (*task_is_running)(const void*);      // false while that asyncio task is suspended
  const void* (*task_around)(const void*);   // the next outer running task; the innermost for null
  bool (*read_custom_metric)(int, double&);  // may release the GIL
  Return::Stage (*stage_of)(const Return&);  // needs no GIL
};

extern Host host;

// One thread's part in one recording.
struct ThreadCounters {
  uint32_t epoch = 0;  // of the recording; any other value means that the rest is stale
  ThreadTracer* tracer = nullptr;
  Shared<uint32_t> line, node;  // the innermost open ones, or 0
  Shared<Ticks> overhead;       // the recorder's estimated cost so far
  Account accounts[kMaxDevices];

  // What the variables of the latest traced call have freed since it returned. The tracer takes it away.
  Return latest_return;
  bool has_released = false;
  int64_t released[kMaxDevices] = {};
  PROFLENS_INLINE void note_release(int device, int64_t change) {
    if (!latest_return.frame) return;
    Return::Stage stage = host.stage_of(latest_return);
    if (stage == Return::kReleasing) released[device] += change, has_released = true;
    if (stage == Return::kOver) latest_return.frame = nullptr;
  }

  // With no line events, a new tensor tells which line has made autograd's operations up to this count.
  // Only the thread itself touches these, and ModuleTree takes them away.
  std::vector<std::pair<uint64_t, uint32_t>> operation_lines;
  void mark_operations(uint64_t count, uint32_t on_line) {
    if (!operation_lines.empty() && operation_lines.back().second == on_line)
      return void(operation_lines.back().first = count);
    bool is_news = operation_lines.empty() || operation_lines.back().first != count;
    if (is_news && operation_lines.size() < (1 << 16)) operation_lines.emplace_back(count, on_line);
  }
};

// Never freed, because allocator hooks read it with no lock. An ended thread's is given to a new one.
struct Thread {
  std::atomic<bool> alive{true};
  Thread* next = nullptr;
  uint64_t serial = 0;  // tells the threads that have held this apart
  Shared<int> system_id;
  Shared<bool> waits_for_gpu;
  ThreadCounters counters[kMaxRecordings];

  struct Operators {
    std::shared_ptr<OperatorProfile> profile;  // an operator may still be running when its recording goes
    ThreadOperators* own = nullptr;
  } operators[kMaxRecordings];
};

struct ThreadLocals {
  Thread* thread;
  int untracked;          // above 0, this thread's allocations are not the program's
  int muted;              // above 0, its lines and calls are not the program's
  int looking;            // above 0, it holds some of the program's objects, and may be the last to
  bool loaded_a_library;  // so there may be new allocator calls to patch
  int system_id;          // 0 until it is first asked for
  int64_t waited;         // ticks that it was blocked by other ranks
  int64_t parked;         // ticks that it waited for a look at memory, under sampling
  int64_t tensor_bytes;   // that it has allocated, on any device
  int timed_operators;    // that it is inside
  uint32_t torch_call;  // the number of the forward pass, backward pass or optimizer step that it is in, or 0
};

extern PROFLENS_THREAD_LOCAL ThreadLocals locals;

Thread& claim_thread();
bool waits_for_gpu(int system_id);
// A GPU's backward pass runs on threads of autograd's own. Ask only once the thread is at work.
bool on_autograd_thread();
void reset_threads_after_fork();
int this_system_id();  // the kernel's number for the calling thread

PROFLENS_INLINE Thread& this_thread() {
  return PROFLENS_LIKELY(locals.thread) ? *locals.thread : claim_thread();
}

class RecursionGuard {
 public:
  RecursionGuard() { ++locals.untracked; }
  ~RecursionGuard() { --locals.untracked; }
  RecursionGuard(const RecursionGuard&) = delete;
};

}  // namespace proflens

// The cost of each module of a model, under each of its callers.
//
// A thread's time is cut into stretches, and each is charged to the one module that was innermost, so all
// sums here are "self" figures. Autograd numbers the operations of a thread as it makes them; marks on that
// count say later, in the backward pass, which module and line made an operation.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "tracer/thread_tracer.h"

namespace proflens {

enum class Phase { kForward, kBackward, kRecomputing };

// Who made an operation. Node 0 is outside every module, and line 0 is none.
struct OpOrigin {
  uint32_t node = 0, line = 0;
  bool operator==(const OpOrigin& other) const { return node == other.node && line == other.line; }
};

// What a thread is working for. The line counts only in a backward pass.
struct Cursor : OpOrigin {
  Phase phase = Phase::kForward;
  bool idle() const { return !node && phase == Phase::kForward; }
};

struct ModuleNode {
  struct Memory {
    int64_t allocated, net, peak, rise, reserved_peak;
  };
  struct Totals {
    bool ran = false;
    Ticks time = 0, longest = 0;  // of all stretches, and of one
    std::vector<Memory> memory;   // by device
  };

  uint32_t parent = 0;
  uint32_t row = 0;     // the module's place in its model, which Python keeps
  bool opaque = false;  // modules below it get no nodes
  int64_t calls = 0;
  Totals forward, backward;
};

struct LineSpan {
  Ticks start, end;
  int64_t line;
};

// One thread. It outlives the thread, whose operations may still be differentiated.
struct ModuleThreadState {
  struct Mark {
    uint64_t end;  // the operations from the previous mark's end up to this one
    OpOrigin origin;
  };

  uint64_t serial;
  int64_t system_id, posix_id;
  ThreadTracer* tracer;
  Cursor cursor;
  Ticks since = 0;
  MemoryScopes call_memory;  // of the innermost call, its callees included

  std::deque<Mark> marks;
  uint64_t first_marked, last_marked;
  bool dropped_marks = false;

  int open_passes = 0;
  std::shared_ptr<ModuleThreadState> serves;  // on an autograd worker: the state that waits for it
  int hidden = 0;                             // above 0, modules are being traced rather than run
  bool in_detailed_pass = false;              // the running root call is a sample, looked at closely

  Ticks line_since = 0;
  std::vector<LineSpan> spans;

  ModuleThreadState& acting() { return serves && serves->open_passes ? *serves : *this; }
  const OpOrigin* origin_of(uint64_t operation) const;
};

class ModuleTree {
 public:
  explicit ModuleTree(Recording& recording) : nodes(1), recording_(recording) {}

  const std::shared_ptr<ModuleThreadState>& thread_state(ThreadTracer& tracer);  // the calling thread's
  uint32_t child(uint32_t parent, uint32_t row, bool opaque);

  void line_ran(ThreadTracer& tracer, uint32_t line, Ticks time);
  // Charges the stretch that ends here, and begins one for `next`. `own` is the calling thread's state.
  void move(ModuleThreadState& own, Cursor next);
  // A call also has a memory scope of its own. `leave` takes what `enter` returned.
  MemoryScopes enter(ModuleThreadState& own, Cursor next);
  void leave(ModuleThreadState& own, Cursor back, MemoryScopes outer);

  // While it lives, time is the profiler's. Bytes count as live, since the program frees some of them.
  class OwnWork {
   public:
    explicit OwnWork(ModuleThreadState& own);
    ~OwnWork();

   private:
    ModuleThreadState& own_;
    Ticks start_, overhead_;
    int64_t allocated_;
  };

  uint64_t operations_made() const {  // by the calling thread
    auto count = recording_.count_operations.get();
    return count ? count() : 0;
  }

  bool only_inside_lines = false;  // no allocation is counted elsewhere
  size_t spans_left = 0;
  Ticks shortest_span = 0;

  std::deque<ModuleNode> nodes;
  std::map<uint32_t, Ticks> line_backward;
  std::map<uint64_t, std::shared_ptr<ModuleThreadState>> thread_states;

 private:
  void mark(ModuleThreadState& own, uint32_t line, uint64_t made);
  void mark_by_stack(ModuleThreadState& own);
  void charge_memory(ModuleThreadState& thread_state, ModuleNode::Totals& totals);

  Recording& recording_;
  std::shared_ptr<ModuleThreadState> recent_;
  FlatMap<uint32_t> children_;
};

}  // namespace proflens

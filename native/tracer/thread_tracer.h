// One thread's open lines, calls and ranges in one recording: it turns events into totals.
//
// Lines and calls have a stack each, because a range begins inside one line and ends inside another.
// A frame is an address that the interpreter gives; it is compared and never read.
#pragma once

#include "profile/recording.h"
#include "support/small_vector.h"
#include "support/stack.h"

namespace proflens {

enum class Entry { kStart, kResume };
enum class Exit { kFinish, kYield, kAwait, kBuiltIn };

// One device's counters when something opened, and their highest values since.
struct MemoryScope {
  int64_t allocated, net;
  int64_t net_high, high, reserved_high;

  PROFLENS_INLINE void cover(const MemoryScope& inner) {
    net_high = std::max(net_high, inner.net_high);
    high = std::max(high, inner.high);
    reserved_high = std::max(reserved_high, inner.reserved_high);
  }
};

using MemoryScopes = SmallVector<MemoryScope>;  // by device; a device that came later is covered from zero

// Held to resize or move the scopes of what is open, and by the checkpoint thread to read them.
inline SpinLock scopes_move;

struct OpenFrame {
  const void* frame;
  Shared<Line*> line;  // null before the first
  Shared<Ticks> line_start;
  Ticks line_overhead;
  Function* function;
  int last_number;  // for engines that must find the changes of line themselves
  Ticks start, overhead;
  MemoryScopes line_memory, memory;
};

struct OpenCall {
  const void* frame;  // null for a range
  Shared<Node*> node;
  Shared<Ticks> start;
  Ticks overhead, children;
  uint32_t label, scope;
  uint32_t serial, parent_serial;  // of timeline events
  bool resumed;
  bool ghost;   // an unrecorded coroutine, kept only to take its ranges along when it is suspended
  bool opaque;  // inside an import or an overflow node
  MetricSet metrics;
  MetricReadings readings;
  MemoryScopes memory;

  uint64_t range;    // the identity of the Range
  const void* task;  // the asyncio task that it belongs to, if any
  Ticks wait;
};

class ThreadTracer {
 public:
  ThreadTracer(Recording& recording, ThreadCounters& share);
  void begin_thread();
  bool has(const ThreadCounters& share) const { return &share == &counters_; }
  const ThreadCounters& share() const { return counters_; }
  const Node& root() const { return *root_; }
  Ticks overhead() const { return counters_.overhead; }
  void add_overhead(Ticks cost) { counters_.overhead += cost; }
  // Takes memory that the interpreter allocates only to report an event off this thread's account.
  void discount(int64_t size);
  void restore(int64_t size) {
    counters_.accounts[kCpu].net += size;
    counters_.note_release(kCpu, size);
  }

  // Greenlets share a thread; `greenlet` names the one that is running.
  PROFLENS_INLINE void follow(const void* greenlet) {
    if (PROFLENS_UNLIKELY(greenlet != greenlet_)) switch_greenlet(greenlet, now());
  }

  PROFLENS_INLINE OpenFrame* open_frame(const void* frame) {
    OpenFrame* top = frames.top();
    return top && top->frame == frame ? top : nullptr;
  }
  // `line` is where a resumed frame goes on, or 0. A frame that was already running enters as resumed.
  OpenFrame& enter_frame(const void* frame, Function& function, Entry entry, int line, Ticks time);
  void leave_frame(Exit exit, Ticks time);

  // Where memory is traced, comes just before a frame that has finished is left.
  void expect_release(const void* frame, const Return& latest);
  // Until this frame has finished, no return replaces the one whose variables are dying.
  void enter_finalizer(const void* frame) { finalizer_ = finalizer_ ? finalizer_ : frame; }

  // Returns whether the line is due for a look at the program's memory.
  PROFLENS_INLINE bool hit_line(OpenFrame& open, int number, Ticks time) {
    Line& next = find_line(*open.function, number);
    next.hits += 1;
    add_overhead(line_cost_);
    if (tracker_ && open.line == &next) return repeat_line(open, time), is_due(next);
    if (tracker_) flush_memory();
    if (PROFLENS_LIKELY(open.line)) close_line(open, time);
    open_line(open, next, time);
    return tracker_ && is_due(next);
  }
  PROFLENS_INLINE bool is_due(const Line& line) const {
    return line.hits >= line.look_at || tracker_->pending_inspections;
  }

  // The two forms of hit_line() for a tight loop, with no call that would spill registers. Each returns
  // false, having changed nothing, if the event is not that simple.
  PROFLENS_INLINE bool hit_line_for_time(OpenFrame& open, int number) {
    Line* next = known_line(*open.function, number);
    if (PROFLENS_UNLIKELY(!next || !open.line || recording_.observer)) return false;
    turn_line(open, *next, now());
    return true;
  }
  bool hit_line_for_cpu_memory(OpenFrame& open, int number, Ticks time);

  // A label of 0 records nothing. `awaits` says that the frame can be suspended with ranges open.
  PROFLENS_INLINE void enter_call(const void* frame, uint32_t label, Entry entry, bool awaits, Ticks time) {
    if (PROFLENS_UNLIKELY(!label || awaits || !takes_plain_call())) {
      return enter_any_call(frame, label, entry, awaits, time);
    }
    push_call(frame, recording_.child(running_node(), label, kMerged), entry, time);
  }

  PROFLENS_INLINE bool may_hold_call(const void* frame) const {
    return calls.top() && (calls.top()->frame == frame || open_ranges_);
  }

  PROFLENS_INLINE void leave_call(const void* frame, Exit exit, Ticks time) {
    if (!may_hold_call(frame)) return;
    if (PROFLENS_UNLIKELY(exit == Exit::kAwait || !ends_plainly())) return leave_any_call(frame, exit, time);
    pop_call<true>(time);
  }

  // The forms of those two where only time is measured. They return false as the ones for lines do.
  PROFLENS_INLINE bool enter_call_for_time(const void* frame, uint32_t label, const void* greenlet) {
    if (PROFLENS_UNLIKELY(greenlet != greenlet_ || !takes_plain_call() || calls.is_full())) return false;
    Node* node = recording_.recent_child(running_node(), label, kMerged);
    return PROFLENS_LIKELY(node) && (push_call<false>(frame, *node, Entry::kStart, now()), true);
  }
  PROFLENS_INLINE bool leave_call_for_time(const void* frame) {
    const OpenCall* top = calls.top();
    if (PROFLENS_UNLIKELY(!top || top->frame != frame || top->serial || !ends_plainly() || open_frame(frame)))
      return false;
    return pop_call<false>(now()), true;
  }

  bool wants_functions() const { return !(calls.top() && calls.top()->opaque) && calls.size() < max_depth_; }
  // `node` is where the range's stack puts it, when calls are sampled.
  void open_range(uint64_t range, uint32_t label, MetricSet metrics, const void* task,
                  Entry entry = Entry::kStart, Node* node = nullptr);
  bool close_range(uint64_t range, Node* node = nullptr);  // false if this thread does not have it open
  void follow_tasks();                                     // only on its own thread, before it closes a range
  void close_all(Ticks time);
  void close_functions(Ticks time);  // whose exits will not be reported; ranges stay open

  // Moves what the allocator hooks have seen since the last event into the innermost line and call.
  void flush_memory();
  void observe(int device, Recording::Highs highs);

  Stack<OpenFrame> frames;
  Stack<OpenCall> calls;
  int system_id = 0;
  int naming_tries = 0;  // for whoever names the thread

 private:
  friend class ModuleTree;

  struct Suspended {
    Ticks since;
    Line* line;
    Node* node;
    std::vector<OpenCall> ranges;
  };

  // One that is switched out.
  struct Greenlet {
    struct Frame {
      const void* frame;
      Function* function;
      Line* line;
      int last_number;
    };

    Ticks since;
    std::vector<Frame> frames;  // the innermost first
    Stack<OpenCall> calls;
    int open_ranges;
  };

  struct Returned {
    Function* function;
    Node* node;
    uint32_t serial;
  };

  static PROFLENS_INLINE Line* known_line(const Function& function, int number) {
    size_t index = size_t(number) - function.first_line;
    return PROFLENS_LIKELY(index < function.lines.size()) ? function.lines[index].get() : nullptr;
  }

  PROFLENS_INLINE Line& find_line(Function& function, int number) {
    Line* known = known_line(function, number);
    return PROFLENS_LIKELY(known) ? *known : recording_.line(function, number);
  }

  PROFLENS_INLINE void begin_line_time(OpenFrame& open, Line& line, Ticks time) {
    open.line = &line;
    open.line_start = time;
    open.line_overhead = overhead();
  }

  PROFLENS_INLINE void open_line(OpenFrame& open, Line& line, Ticks time) {
    begin_line_time(open, line, time);
    if (tracker_) {
      counters_.line = line.id;
      open_scopes(open.line_memory);
    }
  }

  PROFLENS_INLINE bool is_open_below(const Line& line) const {
    return line.id < lines_below_.size() && lines_below_[line.id];
  }

  // Returns false for a line that is also open further down the stack.
  PROFLENS_INLINE bool add_line_time(OpenFrame& open, Ticks time) {
    Line& line = *open.line;
    Ticks elapsed = time - open.line_start, cost = overhead() - open.line_overhead;
    bool outermost = !is_open_below(line);
    if (PROFLENS_LIKELY(outermost)) {
      line.time += elapsed;
      line.overhead += cost;
    } else {
      line.self_correction += elapsed;
      line.self_overhead_correction += cost;
    }
    return outermost;
  }

  PROFLENS_INLINE bool turn_line(OpenFrame& open, Line& next, Ticks time) {
    next.hits += 1;
    add_overhead(line_cost_);
    bool outermost = add_line_time(open, time);
    begin_line_time(open, next, time);
    return outermost;
  }

  PROFLENS_INLINE void close_line(OpenFrame& open, Ticks time) {
    bool outermost = add_line_time(open, time);
    if (tracker_) close_line_memory(open, outermost);
    if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->line_ran(*this, open.line->id, time);
  }

  PROFLENS_INLINE Node& running_node() const { return calls.top() ? *calls.top()->node : *root_; }

  PROFLENS_INLINE bool takes_plain_call() const {
    const OpenCall* top = calls.top();
    return !(open_ranges_ | waiting_tasks_.size()) && !(recording_.scope | recording_.metrics) &&
           calls.size() < max_depth_ && !(top && (top->opaque || top->serial));
  }

  PROFLENS_INLINE bool ends_plainly() const {
    return !open_ranges_ && !calls.top()->ghost && !calls.top()->metrics;
  }

  // `kMemory` is false where there is known to be no tracker.
  template <bool kMemory = true>
  PROFLENS_INLINE OpenCall& push_call(const void* frame, Node& node, Entry entry, Ticks time) {
    add_overhead(half_call_cost_);
    if (kMemory && tracker_) flush_memory();
    OpenCall& call = calls.push(recording_.structure);
    call.frame = frame;
    call.node = &node;
    call.start = time;
    call.overhead = overhead();
    call.children = call.wait = 0;
    call.serial = 0;
    call.resumed = entry == Entry::kResume;
    call.ghost = false;
    call.opaque = node.opaque;
    call.metrics = 0;
    if (kMemory && tracker_) {
      counters_.node = node.id;
      open_scopes(call.memory);
    }
    return call;
  }

  template <bool kMemory>
  PROFLENS_INLINE void pop_call(Ticks time) {
    add_overhead(half_call_cost_);
    if (kMemory && tracker_) flush_memory();
    OpenCall& call = *calls.top();
    Ticks running = add_lap<kMemory>(call, time);
    calls.pop();
    hand_up<kMemory>(call, calls.top(), running);
  }

  // Returns the time that it ran.
  template <bool kMemory = true>
  PROFLENS_INLINE Ticks add_lap(OpenCall& call, Ticks time) {
    Node& node = *call.node;
    Ticks elapsed = time - call.start, running = elapsed - call.wait;
    node.count += !call.resumed;
    node.laps.add(elapsed);
    node.self += std::max<Ticks>(running - call.children, 0);
    node.overhead += overhead() - call.overhead;
    if (PROFLENS_UNLIKELY(call.serial)) add_event(call, elapsed);
    if (kMemory && tracker_) close_call_memory(call);
    return running;
  }

  template <bool kMemory = true>
  PROFLENS_INLINE void hand_up(const OpenCall& call, OpenCall* below, Ticks running) {
    if (below) below->children += running;
    if (kMemory && tracker_) {
      if (below) cover(below->memory, call.memory);
      counters_.node = calls.top() ? calls.top()->node->id : 0;
    }
  }

  // thread_tracer_calls.cpp
  void enter_any_call(const void* frame, uint32_t label, Entry entry, bool awaits, Ticks time);
  void leave_any_call(const void* frame, Exit exit, Ticks time);
  OpenCall* parent_below(size_t index);
  Node& find_node(const OpenCall* parent, uint32_t label, uint32_t scope);
  OpenCall& push_any_call(const void* frame, uint32_t label, MetricSet metrics, Entry entry, Ticks time,
                          Node* node = nullptr);
  void refile_range(size_t index);
  void close_call(size_t index, const MetricReadings& readings, Ticks time);
  void suspend_call(size_t index, Ticks time);
  void resume_call(const void* frame, Entry entry, Ticks time);
  void unpark(OpenCall& parked, Ticks since, Ticks time);
  bool unpark_range(uint64_t range);
  bool is_too_deep();
  void add_event(const OpenCall& call, Ticks elapsed);
  void add_metrics(const OpenCall& call, const MetricReadings& readings);

  // thread_tracer_tasks.cpp
  void wake_running(const void* task);
  void wake(uint64_t task);
  bool wake_task_with(uint64_t range);
  void close_waiting_tasks(Ticks time);

  // thread_tracer_memory.cpp
  void flush_memory(int devices);
  bool flush_and_turn(OpenFrame& open, Line& next, Ticks time, int64_t high, int64_t net_high);
  bool turn_cpu_line(OpenFrame& open, Line& next, Ticks time, int64_t level, int64_t high, int64_t net_high);
  void repeat_line(OpenFrame& open, Ticks time);
  void open_scopes(MemoryScopes& scopes);
  static void cover(MemoryScopes& outer, const MemoryScopes& inner);
  template <typename Totals>
  void add_memory(Totals& totals, const MemoryScopes& scopes);
  void close_line_memory(OpenFrame& open, bool outermost);
  void close_frame_memory(OpenFrame& open, bool outermost);
  void close_call_memory(OpenCall& call);
  void drain_helpers(DeviceCounters& counters, Account& account);

  // thread_tracer_greenlets.cpp
  void switch_greenlet(const void* greenlet, Ticks time);
  Greenlet suspend_greenlet(Ticks time);
  void resume_greenlet(const Greenlet& greenlet, Ticks time);
  void begin_lap(OpenCall& call, const OpenCall* below, Ticks time);

  // thread_tracer_returns.cpp
  void charge_release();

  OpenFrame& push_frame(const void* frame, Function& function, int line, Ticks time);
  void close_frame(Ticks time);
  void close_stacks(Ticks time);

  Recording& recording_;
  ThreadCounters& counters_;
  AllocationTracker* const tracker_;
  const Ticks line_cost_, half_call_cost_;
  const size_t max_depth_;
  Node* root_ = nullptr;
  int open_ranges_ = 0;
  MemoryScopes stretch_memory_;  // of the running module; empty outside one
  // CPU highs that need no settling, because all that is open around the line has seen as much.
  int64_t flushed_high_ = INT64_MIN, flushed_net_high_ = INT64_MIN;
  // How often each line and function is open in a frame below the top one. Recursion counts once.
  std::vector<uint32_t> lines_below_, functions_open_;
  FlatMap<Suspended> suspended_calls_, suspended_lines_;
  FlatMap<std::vector<OpenCall>> waiting_tasks_;  // their ranges, innermost first
  FlatMap<int> ranges_too_deep_;                  // how often each is open beyond `max_depth_`
  Returned returned_{};
  const void* finalizer_ = nullptr;
  const void* greenlet_ = nullptr;
  FlatMap<Greenlet> other_greenlets_;
};

}  // namespace proflens

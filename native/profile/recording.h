// The totals of one recording. Events arrive through a ThreadTracer for each thread, always under the GIL.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "memory/inspector.h"
#include "profile/collector.h"
#include "profile/metrics.h"
#include "profile/observer.h"
#include "profile/selection.h"
#include "profile/totals.h"

namespace proflens {

// The recorder's own cost for each kind of event, from calibration.
struct Costs {
  Ticks line, call, lined_call, skipped_call, range, allocation;
};

struct Options {
  bool cpu_memory, gpu_memory;
  bool memory_events;
  size_t max_nodes, max_events, max_depth;
  Costs costs;
  // The sampler sees the recording's threads; it also gives the call tree; it also places allocations.
  bool sampled = false, sampled_calls = false, sampled_memory = false;
};

// Text that Python hands to the reader of the log. A later value replaces an earlier one.
struct Fact {
  Text value;
  uint64_t version;
};

struct ModuleTotals;
class StackProfile;
class TrainingLoops;

class Recording {
 public:
  // Null when kMaxRecordings are running. A recording that is `sampled` needs the reader.
  static std::unique_ptr<Recording> start(const Options& options, Rules rules = {},
                                          InterpreterReader* reader = nullptr);
  // It takes no place among those, and has only samples.
  static std::unique_ptr<Recording> of_another_process(const Options& options, Rules rules,
                                                       InterpreterReader& reader);
  ~Recording();

  void stop();
  bool stopped() const { return stopped_at != 0; }
  int slot() const { return slot_; }
  uint32_t epoch() const { return epoch_; }
  NativeCalls& native_calls() const { return collector.slots[slot_].native_calls; }
  Accountant& accountant() const { return collector.slots[slot_].accountant; }
  bool traces_memory() const { return traces_memory_; }

  // The calling thread's tracer.
  PROFLENS_INLINE ThreadTracer& tracer() {
    return PROFLENS_LIKELY(had_last_event()) ? *running_ : switch_tracer(this_thread().counters[slot_]);
  }
  PROFLENS_INLINE bool had_last_event() const {  // the calling thread
    const ThreadCounters* share = locals.thread ? &locals.thread->counters[slot_] : nullptr;
    return share && share->epoch == epoch_ && share->tracer == running_;
  }
  ThreadTracer& latest_tracer() const { return *running_; }  // of the thread that had the last event
  const Node* traced_call_of(int system_id);                 // that thread's innermost, for the sampler
  // The calling thread's; see ThreadStack. 0 outside Python code.
  uint32_t operation_line();

  // On the calling thread. A range may be closed on another.
  void open_range(ThreadTracer& own, uint64_t range, uint32_t label, MetricSet metrics, const void* task,
                  bool resumed = false);
  void close_range(ThreadTracer& own, uint64_t range);
  bool is_locked();  // so that a checkpoint would wait

  // Any thread may call these, with or without the GIL.
  uint32_t add_source(std::string_view path, const Text* text);
  uint32_t label(CallKind kind, std::string_view name, std::string_view file, int line, Category category);
  Function& function(uint32_t label, uint32_t source, int first_line, int last_line, bool claims_lines);
  Line& line(Function& function, int number);
  Node& root_of(int system_id);  // a thread's tree
  void name_thread(const Node& root, std::string_view name);
  void set_metadata(std::string_view key, std::string_view value);

  PROFLENS_INLINE Node& child(Node& parent, uint32_t label, uint32_t scope) {
    Node* recent = recent_child(parent, label, scope);
    return recent ? *recent : find_child(parent, label, scope);
  }
  static PROFLENS_INLINE Node* recent_child(const Node& parent, uint32_t label, uint32_t scope) {
    Node* recent = parent.recent_child;
    return recent && recent->key == key_of(parent, label, scope) ? recent : nullptr;
  }
  bool nodes_are_full() const { return nodes.size() >= options.max_nodes; }
  uint32_t label_past_cap() { return calls_past_node_cap += 1, overflow_label; }

  template <typename Totals>
  PROFLENS_INLINE MemoryTotals& memory_of(Totals& owner, MemoryTotals*& link, int device) {
    return PROFLENS_LIKELY(link) ? *link : *(link = &add_memory(Totals::kOwner, owner.id, device));
  }
  MetricTotals& metric_of(const Node& node, int metric);

  // The highest totals seen since the running thread last changed; the other threads' lines saw them too.
  struct Highs {
    int64_t level, reserved;
  };

  const Options options;
  const std::shared_ptr<ModuleTotals> modules;
  const pid_t other_process;                   // 0 for a recording of this one
  Selection selection;                         // guarded by the collector's lock
  std::unique_ptr<StackProfile> stacks;        // the same; null unless it is `sampled`
  std::shared_ptr<OperatorProfile> operators;  // the same; null until torch is imported
  Shared<bool> traces_lines, traces_calls;
  Shared<uint64_t (*)()> count_operations;  // autograd's, of the calling thread, once modules are followed
  Shared<TrainingLoops*> training;          // owned; null until steps are followed
  uint32_t scope = kMerged;
  MetricSet metrics = 0;
  AllocationTracker* tracker = nullptr;  // null when no memory is measured
  Observer* observer = nullptr;
  Inspector* inspector = nullptr;  // guarded by the collector's lock
  Highs unshared_highs[kMaxDevices] = {};
  uint32_t overflow_label = 0;
  uint32_t event_serial = 0;

  Ticks started_at = 0;
  Shared<Ticks> stopped_at;
  int64_t cpu_time() const;  // of the process while it ran, in nanoseconds
  void note_cpu_time();      // another process's clock goes when it does
  Shared<int64_t> calls_past_node_cap, calls_past_event_cap;
  std::vector<uint32_t> ranges_left_open;  // their labels; filled by stop()

  Arena<Source, 16> sources;
  Arena<Label> labels;
  Arena<Function> functions;
  Arena<Line> lines;
  Arena<Node> nodes;
  Arena<MemoryTotals> memory;
  Arena<MetricTotals> metric_totals;
  Arena<CallEvent, 8192> call_events;
  Arena<CallMemoryEvent, 4096> call_memory_events;
  Arena<CallMetricEvent, 4096> call_metric_events;

  // Held to change, and by the checkpoint thread to read, what follows and the tracers' stacks.
  std::mutex structure;
  std::vector<std::unique_ptr<ThreadTracer>> tracers;
  std::map<uint32_t, Text> thread_names;  // by root
  std::map<Text, Fact> facts;
  uint64_t fact_version = 0;

 private:
  Recording(const Options& options, Rules rules, InterpreterReader* reader, int slot);

  ThreadTracer& switch_tracer(ThreadCounters& share);
  void share_highs();
  static uint64_t key_of(const Node& parent, uint32_t label, uint32_t scope) {
    return uint64_t(parent.id) << 34 | uint64_t(scope) << 32 | label;
  }
  Node& find_child(Node& parent, uint32_t label, uint32_t scope);
  MemoryTotals& add_memory(Owner owner, uint32_t id, int device);

  const int slot_;
  const uint32_t epoch_;
  const bool traces_memory_;
  ThreadTracer* running_ = nullptr;
  FlatMap<ThreadTracer*> tracer_of_thread_;  // by system id; guarded by `structure`
  const int64_t cpu_time_at_start_ = cpu_time_of_process(other_process).value_or(0);
  Shared<int64_t> cpu_time_at_stop_;

  std::recursive_mutex naming_;  // guards what follows, and adding to the arenas of names and nodes
  Shared<Node*> other_threads_;
  FlatMap<Node*> roots_;
  std::map<Text, uint32_t, std::less<>> latest_source_;
  std::map<std::tuple<CallKind, int, Text, Text>, uint32_t> label_ids_;
  std::map<std::tuple<uint32_t, uint32_t, int>, Function*> function_ids_;
  FlatMap<Line*> line_ids_;
  FlatMap<Node*> node_ids_;
  FlatMap<MetricTotals*> metric_ids_;
};

}  // namespace proflens

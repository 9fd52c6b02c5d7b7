#include "profile/recording.h"

#include "memory/small_batch.h"
#include "profile/module_totals.h"
#include "profile/operator_profile.h"
#include "profile/stack_profile.h"
#include "steps/training_loops.h"
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

constexpr size_t kMaxThreadTrees = 256;

uint32_t last_epoch = 0;

}  // namespace

std::unique_ptr<Recording> Recording::start(const Options& options, Rules rules, InterpreterReader* reader) {
  int slot = collector.take_slot();
  return std::unique_ptr<Recording>(slot < 0 ? nullptr
                                             : new Recording(options, std::move(rules), reader, slot));
}

std::unique_ptr<Recording> Recording::of_another_process(const Options& options, Rules rules,
                                                         InterpreterReader& reader) {
  return std::unique_ptr<Recording>(new Recording(options, std::move(rules), &reader, -1));
}

Recording::Recording(const Options& options, Rules rules, InterpreterReader* reader, int slot)
    : options(options),
      modules(std::make_shared<ModuleTotals>()),
      other_process(reader ? reader->other_process() : 0),
      selection(std::move(rules), *this),
      slot_(slot),
      epoch_(++last_epoch),
      traces_memory_((options.cpu_memory || options.gpu_memory) && !options.sampled_memory) {
  overflow_label = label(CallKind::kFunction, "(more calls)", "", 0, Category::kLibrary);
  labels[overflow_label - 1].opaque = true;
  labels[overflow_label - 1].library = false;
  small_batch.report();  // what it holds is older
  started_at = now();
  if (other_process) {
    CollectorLock lock;
    stacks = std::make_unique<StackProfile>(*this, *reader);
    return;
  }
  if (options.cpu_memory || options.gpu_memory) {
    tracker = &accountant().tracker;
    accountant().open(*this);
  }
  native_calls().open(*this, tracer());
  CollectorLock lock;
  if (options.sampled) stacks = std::make_unique<StackProfile>(*this, *reader);
  collector.slots[slot].recording = this;
}

Recording::~Recording() {
  stop();
  if (other_process) return;
  delete training.get();
  if (tracker) tracker->discard();
  native_calls().discard();
  collector.slots[slot_].taken = false;
}

void Recording::stop() {
  if (stopped()) return;
  if (other_process) {
    CollectorLock lock;
    stacks->stop();
    stopped_at = now();
    return;
  }
  native_calls().stop();
  small_batch.report();
  Ticks end = now();
  cpu_time_at_stop_ = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
  {
    CollectorLock lock;
    if (stacks) stacks->stop();
    if (operators) operators->stop();
    collector.slots[slot_].recording = nullptr;
  }
  if (tracker) {
    accountant().stop();
    running_->flush_memory();
    share_highs();
  }
  for (auto& tracer : tracers) tracer->close_all(end);
  stopped_at = end ? end : 1;
}

ThreadTracer& Recording::switch_tracer(ThreadCounters& share) {
  if (tracker && running_) share_highs();
  if (share.epoch != epoch_) {
    auto reused =
        std::find_if(tracers.begin(), tracers.end(), [&](auto& tracer) { return tracer->has(share); });
    if (reused != tracers.end()) {
      (*reused)->close_all(now());  // its thread has ended
      (*reused)->begin_thread();
    } else {
      auto tracer = std::make_unique<ThreadTracer>(*this, share);
      std::lock_guard guard(structure);
      tracers.push_back(std::move(tracer));
    }
    std::lock_guard guard(structure);
    if (ThreadTracer* ended; share.tracer->system_id != this_system_id())
      tracer_of_thread_.take(share.tracer->system_id, ended);
    tracer_of_thread_[share.tracer->system_id = this_system_id()] = share.tracer;
  }
  return *(running_ = share.tracer);
}

void Recording::share_highs() {
  for (int device = 0; device < tracker->devices(); ++device) {
    for (auto& tracer : tracers) {
      if (tracer.get() != running_) tracer->observe(device, unshared_highs[device]);
    }
    unshared_highs[device] = {};
  }
}

void Recording::note_cpu_time() {
  if (std::optional<int64_t> time = cpu_time_of_process(other_process)) cpu_time_at_stop_ = *time;
}

int64_t Recording::cpu_time() const {
  int64_t at_stop = cpu_time_at_stop_;
  return (at_stop || other_process ? at_stop : nanoseconds(CLOCK_PROCESS_CPUTIME_ID)) - cpu_time_at_start_;
}

bool Recording::is_locked() {
  auto is_held = [](auto& lock) { return !lock.try_lock() || (lock.unlock(), false); };
  return is_held(structure) || is_held(collector.lock) || scopes_move.is_held() ||
         native_calls().is_locked() || (tracker && tracker->is_locked()) ||
         (training && training->is_locked()) || modules->lock.is_held();
}

// The stack is read by its size, because its thread changes it meanwhile.
const Node* Recording::traced_call_of(int system_id) {
  std::lock_guard guard(structure);
  ThreadTracer** tracer = tracer_of_thread_.find(system_id);
  size_t depth = tracer ? (*tracer)->calls.size() : 0;
  return depth ? (*tracer)->calls[depth - 1].node.get() : nullptr;
}

uint32_t Recording::operation_line() {
  CollectorLock lock;
  StackProfile::Followed* own = stacks && collector.slots[slot_].recording ? stacks->locate_own() : nullptr;
  return own ? own->stack.operation_line() : 0;
}

void Recording::open_range(ThreadTracer& own, uint64_t range, uint32_t label, MetricSet metrics,
                           const void* task, bool resumed) {
  Node* node = nullptr;
  if (options.sampled_calls) {
    CollectorLock lock;
    node = stacks->open_range(range, label, task);
  }
  if (node || !options.sampled_calls)
    own.open_range(range, label, metrics, task, resumed ? Entry::kResume : Entry::kStart, node);
}

void Recording::close_range(ThreadTracer& own, uint64_t range) {
  Node* node = nullptr;
  if (options.sampled_calls) {
    CollectorLock lock;
    node = stacks->close_range(range);
  }
  own.follow_tasks();
  if (own.close_range(range, node)) return;
  for (size_t i = 0; i < tracers.size() && !stopped(); ++i) {
    if (tracers[i]->close_range(range)) return;
  }
}

uint32_t Recording::add_source(std::string_view path, const Text* text) {
  std::lock_guard guard(naming_);
  auto latest = latest_source_.find(path);
  if (latest != latest_source_.end()) {
    const Source& known = sources[latest->second - 1];
    if (!text || known.text == *text) return known.id;
  }
  uint32_t id = sources.size() + 1;
  sources.append([&](Source& source) { source = {id, Text(path), text ? *text : Text(), text != nullptr}; });
  return latest_source_[Text(path)] = id;
}

uint32_t Recording::label(CallKind kind, std::string_view name, std::string_view file, int line,
                          Category category) {
  bool opaque = category == Category::kImport || category == Category::kCompile;
  bool library =
      kind == CallKind::kFunction && (category == Category::kLibrary || category == Category::kCompile);
  std::lock_guard guard(naming_);
  uint32_t& id = label_ids_[{kind, line, Text(name), Text(file)}];
  if (id) return id;
  id = labels.size() + 1;
  labels.append(
      [&](Label& label) { label = {id, kind, category, library, opaque, Text(name), Text(file), line}; });
  return id;
}

Function& Recording::function(uint32_t label, uint32_t source, int first_line, int last_line,
                              bool claims_lines) {
  std::lock_guard guard(naming_);
  Function*& known = function_ids_[{label, source, last_line}];
  if (known) return *known;
  uint32_t id = functions.size() + 1;
  return *(known = &functions.append([&](Function& function) {
    function = {id, label, source, first_line, last_line, claims_lines};
    function.lines.resize(last_line - first_line + 1);
  }));
}

Line& Recording::line(Function& function, int number) {
  std::lock_guard guard(naming_);
  Line*& known = line_ids_[uint64_t(function.source) << 32 | uint32_t(number)];
  if (!known) {
    known = &lines.append([&](Line& line) {
      line.id = lines.size() + 1;
      line.number = number;
      line.function = function.id;
    });
  } else if (function.claims_lines) {
    const Function& owner = functions[known->function - 1];
    if (!owner.claims_lines || owner.first_line < function.first_line) known->function = function.id;
  }
  size_t index = size_t(number) - function.first_line;
  if (index < function.lines.size()) function.lines[index] = known;
  return *known;
}

Node& Recording::root_of(int system_id) {
  std::lock_guard guard(naming_);
  if (Node** known = roots_.find(system_id)) return **known;
  if (other_threads_) return *other_threads_;
  Node& root = nodes.append([&](Node& node) { node = {0, nullptr, uint32_t(nodes.size() + 1)}; });
  roots_[system_id] = &root;
  if (roots_.size() > kMaxThreadTrees) {
    name_thread(root, "(other threads)");
    other_threads_ = &root;
  }
  return root;
}

void Recording::name_thread(const Node& root, std::string_view name) {
  if (&root == other_threads_) return;
  std::lock_guard guard(structure);
  thread_names[root.id] = name;
}

void Recording::set_metadata(std::string_view key, std::string_view value) {
  std::lock_guard guard(structure);
  facts[Text(key)] = {Text(value), ++fact_version};
}

Node& Recording::find_child(Node& parent, uint32_t label, uint32_t scope) {
  uint64_t key = key_of(parent, label, scope);
  std::unique_lock guard(naming_, std::defer_lock);
  if (options.sampled_calls) guard.lock();  // else only the GIL's holder looks for nodes
  if (Node** known = node_ids_.find(key)) return *(parent.recent_child = *known);
  if (!guard) guard.lock();
  if (nodes_are_full() && label != overflow_label) {
    calls_past_node_cap += 1;
    return child(parent, overflow_label, scope & kFlat);
  }
  Node& added = nodes.append([&](Node& node) {
    node = {key, nullptr, uint32_t(nodes.size() + 1), parent.id, label, scope, labels[label - 1].opaque};
  });
  return *(parent.recent_child = node_ids_[key] = &added);
}

MemoryTotals& Recording::add_memory(Owner owner, uint32_t id, int device) {
  return memory.append([&](MemoryTotals& totals) { totals = {owner, id, device}; });
}

MetricTotals& Recording::metric_of(const Node& node, int metric) {
  MetricTotals*& known = metric_ids_[uint64_t(node.id) << 32 | metric];
  if (!known) known = &metric_totals.append([&](MetricTotals& totals) { totals = {node.id, metric}; });
  return *known;
}

}  // namespace proflens

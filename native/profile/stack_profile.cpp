#include "profile/stack_profile.h"

#include <unistd.h>

#include "resident/resident_profile.h"
#include "steps/training_loops.h"
#include "support/hash.h"
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

constexpr int64_t kNarrowestBucket = 10'000'000;  // nanoseconds
constexpr size_t kMostNativeCounts = 8192;        // beyond these, a library's addresses are not told apart
constexpr int64_t kOperandInterval = 5'000'000, kLongCallback = 25'000'000;  // nanoseconds
constexpr int64_t kTicksToForget = 256;
constexpr size_t kMostInterrupted = 16;  // threads

}  // namespace

StackProfile::StackProfile(Recording& recording, InterpreterReader& reader)
    : stacks(recording, reader),
      samples(recording.started_at, kNarrowestBucket / nanoseconds_per_tick()),
      resident(
          ResidentProfile::start(recording.other_process, stacks, recording.tracker, recording.started_at)),
      operands(kOperandInterval / nanoseconds_per_tick()),
      event_loop_holds(kLongCallback / nanoseconds_per_tick()),
      recording_(recording),
      reader_(reader),
      owner_(reader.own_thread()),
      last_task_sweep_(recording.started_at) {
  reader.read_own_stack(scratch_);
  thread(owner_.system_id).stack.set_base(scratch_);
  for (const RawFrame& frame : scratch_.frames) {
    const Code* code = reader.code_of(frame);
    began_in_event_loop_ |= code && code->runs_event_loop;
  }
}

StackProfile::~StackProfile() = default;

void StackProfile::stop() {
  if (resident) resident->stop(stack_of(owner_.system_id));
  threads_.each([&](uint64_t, std::unique_ptr<Followed>& thread) { thread->memory.close(recording_); });
}

StackProfile::Followed& StackProfile::thread(int system_id) {
  std::unique_ptr<Followed>& known = threads_[system_id];
  if (!known) known.reset(new Followed{{stacks, reader_, recording_.root_of(system_id)}});
  known->last_tick = ticks;
  return *known;
}

StackProfile::Followed& StackProfile::move(int system_id, const PythonStack& stack) {
  Followed& followed = thread(system_id);
  followed.stack.move(stack);
  followed.is_placed = true;
  follow_with_memory(followed);
  // A thread can be renamed at any time.
  int64_t moves = ++followed.moves;
  if (((moves & (moves - 1)) == 0 || moves % 4096 == 0) && !stack.frames.empty() && !stack.is_cut) {
    followed.info = reader_.thread_started_by(stack.frames.front());
    pid_t process = reader_.other_process() ? reader_.other_process() : getpid();
    if (system_id == process && followed.info.name.empty() && moves == 1) followed.info.name = "MainThread";
    if (!followed.info.name.empty() && recording_.options.sampled_calls)
      recording_.name_thread(recording_.root_of(system_id), followed.info.name);
  }
  return followed;
}

void StackProfile::follow_with_memory(Followed& thread) {
  if (recording_.options.sampled_memory)
    thread.memory.move(recording_, stacks, thread.stack.position().stack);
}

void StackProfile::move_thread(int system_id, const PythonStack& stack) {
  follow_callback(move(system_id, stack), stack);
}

void StackProfile::follow_callback(Followed& thread, const PythonStack& stack) {
  uintptr_t handle = 0;
  if (RawFrame runner; event_loop_holds.tasks && thread.stack.event_loop() && reader_.task_runner(runner)) {
    for (const RawFrame& frame : stack.frames)
      handle = frame.code == runner.code ? frame.first_local : handle;
  }
  thread.callback.move_to(handle);
}

void StackProfile::read_operands(int system_id, const PythonStack& stack, int64_t cpu_time) {
  Followed& followed = thread(system_id);
  Ticks time = now();
  if (time - followed.operands_read_at < operands.interval()) return;
  followed.operands_read_at = time;
  operands.take(reader_, followed.stack, stack, system_id, cpu_time);
}

uint32_t StackProfile::stack_of(int system_id) {
  std::unique_ptr<Followed>* known = system_id ? threads_.find(system_id) : nullptr;
  return known ? (*known)->stack.entry().id : 0;
}

StackProfile::Followed* StackProfile::locate_own() {
  reader_.read_own_stack(scratch_);
  return scratch_.frames.empty() ? nullptr : &move(this_system_id(), scratch_);
}

StackProfile::Followed* StackProfile::own_on_same_line() {
  Followed& own = thread(this_system_id());
  if (own.stack.stays_where_checked()) return &own;
  reader_.read_own_stack(scratch_);
  return own.stack.is_on_same_line(scratch_) ? &own : nullptr;
}

StackProfile::Followed* StackProfile::locate_owner() {
  if (this_system_id() == owner_.system_id) return locate_own();
  PythonThread owner = owner_;
  auto reading = reader_.read_stack(owner, scratch_);
  if (reading == InterpreterReader::Reading::kEnded) return nullptr;
  return reading == InterpreterReader::Reading::kDone ? &move(owner_.system_id, scratch_)
                                                      : &thread(owner_.system_id);
}

const StackEntry* StackProfile::returned_call(const Followed& own) {
  StackTable::Position caller = own.stack.position();
  std::optional<RawFrame> frame = reader_.read_own_returned_frame(scratch_);
  uint32_t stack = frame ? stacks.step(caller, *frame).value_or(caller).stack : caller.stack;
  return stacks[stack].parent == caller.stack && stack != caller.stack ? &stacks[stack] : nullptr;
}

void StackProfile::add_samples(const std::vector<ThreadSample>& seen, bool cores_busy) {
  Ticks elapsed = samples.advance(now());
  positions.begin_tick(samples.buckets().back().end);
  if (++ticks % kTicksToForget == 0) forget_ended_threads();
  activities_.clear();
  for (const ThreadSample& sample : seen) {
    Followed& followed = thread(sample.system_id);
    activities_.push_back({sample.woke_from.value_or(sample.state), sample.system_id == owner_.system_id,
                           followed.info.is_daemon, followed.stack.entry().user_line != nullptr});
  }
  weigh(activities_, cores_busy);
  if (resident && recording_.inspector) tell_inspector(seen);

  for (size_t i = 0; i < seen.size(); ++i) {
    Followed& followed = thread(seen[i].system_id);
    if (!followed.is_placed) continue;
    const StackEntry& entry = followed.stack.entry();
    positions.note(seen[i], entry, activities_[i].is_main, activities_[i].is_daemon);
    const Node* node =
        recording_.options.sampled_calls ? entry.node : recording_.traced_call_of(seen[i].system_id);
    double critical = followed.stack.position().is_own_work ? 0 : activities_[i].critical;
    auto add = [&](State state, bool counts, Ticks time) {
      if (time || counts)
        samples.add({entry.id, node ? node->id : 0, state, counts, time, Ticks(time * critical)});
    };
    if (recording_.training && !followed.stack.position().is_own_work)
      recording_.training->add_sample(seen[i].system_id, entry.id, seen[i].state, elapsed);
    Ticks descheduled = elapsed * seen[i].descheduled;
    bool mostly_waited = 2 * descheduled > elapsed;
    add(State::kDescheduled, mostly_waited, descheduled);
    add(seen[i].state == State::kPoll ? State::kIo : seen[i].state, !mostly_waited, elapsed - descheduled);
    event_loop_holds.add(followed.callback, entry.id, seen[i].state, elapsed - descheduled);
  }
}

void StackProfile::tell_inspector(const std::vector<ThreadSample>& seen) {
  busy_threads_.clear();
  for (size_t i = 0; i < seen.size() && busy_threads_.size() < kMostInterrupted; ++i) {
    if (thread(seen[i].system_id).stack.entry().user_line) busy_threads_.push_back(seen[i].system_id);
  }
  int64_t hidden = resident->total(Held::kUntracked) + resident->total(Held::kShared);
  recording_.inspector->after_tick({resident->size().held(), hidden}, busy_threads_);
}

void StackProfile::forget_ended_threads() {
  std::vector<int> ended;
  threads_.each([&](uint64_t system_id, std::unique_ptr<Followed>& thread) {
    bool is_gone = ticks - thread->last_tick >= kTicksToForget && !thread->stack.has_ranges();
    if (is_gone && int(system_id) != owner_.system_id) ended.push_back(system_id);
  });
  for (int system_id : ended) {
    std::unique_ptr<Followed> thread;
    threads_.take(system_id, thread);
    thread->memory.close(recording_);
  }
}

void StackProfile::add_native_sample(const RawFrame& frame, bool holds_gil, std::string_view path,
                                     uint64_t offset, int weight) {
  auto [label, number] = stacks.place_of(frame);
  if (!label) return;
  uint32_t library = 0;
  if (!path.empty()) {
    while (library < libraries.size() && libraries[library] != path) ++library;
    if (library++ == libraries.size()) libraries.append([&](Text& added) { added = path; });
  }
  auto key = [&, label = label, number = number] {
    return hash_of({label, uint64_t(number), holds_gil, library, offset});
  };
  if (native_counts.size() >= kMostNativeCounts && !native_positions_.find(key())) offset = 0;
  uint32_t& position = native_positions_[key()];
  if (!position) {
    native_counts.push_back({label, number, holds_gil, library, offset, 0});
    position = native_counts.size();
  }
  native_counts[position - 1].count += weight;
}

std::optional<StackTable::Position> StackProfile::event_loop() {
  std::optional<StackTable::Position> found;
  threads_.each([&](uint64_t, std::unique_ptr<Followed>& thread) {
    if (!found && thread->last_tick == ticks) found = thread->stack.event_loop();
  });
  if (!found && began_in_event_loop_) found = stacks.root(recording_.root_of(owner_.system_id));
  return found;
}

bool StackProfile::wants_tasks() {
  bool wanted = !recording_.traces_lines && recording_.options.sampled_calls && event_loop();
  if (!wanted) last_task_sweep_ = now(), positions.tasks.clear();
  return wanted;
}

void StackProfile::add_awaits(const std::vector<std::vector<RawFrame>>& tasks, double weight) {
  if (!wants_tasks()) return;
  Ticks time = now(), elapsed = time - std::exchange(last_task_sweep_, time);
  StackTable::Position loop = *event_loop();
  if (RawFrame runner; reader_.task_runner(runner)) loop = stacks.step(loop, runner).value_or(loop);
  std::vector<Line*> lines;
  positions.tasks.clear();
  for (const std::vector<RawFrame>& frames : tasks) {
    StackTable::Position position = loop;
    lines.clear();
    for (const RawFrame& frame : frames) {
      uint32_t above = position.stack;
      position = stacks.step(position, frame).value_or(position);
      if (position.stack == above) continue;
      const StackEntry& entry = stacks[position.stack];
      if (entry.has_node) entry.node->wait += elapsed * weight;
      if (!entry.line || std::count(lines.begin(), lines.end(), entry.line)) continue;
      lines.push_back(entry.line);
      entry.line->wait += elapsed * weight;
    }
    positions.tasks.push_back({position.stack, weight, weight > 1});
  }
  threads_.each([&](uint64_t, std::unique_ptr<Followed>& thread) {
    thread->stack.each_suspended_range([&](Node& node) { node.wait += elapsed; });
  });
}

Node* StackProfile::open_range(uint64_t identity, uint32_t label, const void* task) {
  reader_.read_own_stack(scratch_);
  Followed& own = thread(this_system_id());
  Node* node = own.stack.open_range(identity, label, uintptr_t(task), scratch_);
  move(this_system_id(), scratch_);
  return node;
}

Node* StackProfile::close_range(uint64_t identity) {
  reader_.read_own_stack(scratch_);
  Followed& own = thread(this_system_id());
  Node* node = own.stack.close_range(identity, scratch_);
  follow_with_memory(own);
  bool dropped = node;
  if (!node) {
    threads_.each([&](uint64_t, std::unique_ptr<Followed>& other) {
      dropped = dropped || (other.get() != &own && other->stack.drop_range(identity));
    });
  }
  return node;
}

void StackProfile::report_open_memory(std::vector<OpenMemory>& rows) {
  threads_.each([&](uint64_t, std::unique_ptr<Followed>& thread) { thread->memory.report_open(rows); });
}

uint32_t StackProfile::last_line() {
  const Line* line = thread(owner_.system_id).stack.entry().user_line;
  threads_.each([&](uint64_t, std::unique_ptr<Followed>& thread) {
    if (!line && thread->last_tick == ticks) line = thread->stack.entry().user_line;
  });
  return line ? line->id : 0;
}

}  // namespace proflens

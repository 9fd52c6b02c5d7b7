#include "sampler/sampler.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "profile/recording.h"
#include "profile/stack_profile.h"
#include "resident/resident_watch.h"
#include "sampler/cpu_signal.h"
#include "sampler/pacing.h"
#include "sampler/paused_thread.h"

namespace proflens {
namespace {

constexpr int64_t kMillisecond = 1'000'000, kSecond = 1000 * kMillisecond;
// A thread that has been still for this many looks is parked, and only so many of those get a look at each
// tick. The GIL's holder always gets one, so a thread that wakes to run Python code is not missed.
constexpr int kStillLooks = 8;
constexpr size_t kParkedLooks = 8;
constexpr size_t kTasksInSweep = 32, kTasksInIdleSweep = 4096;
constexpr int64_t kGilRequestTime = 50'000;             // nanoseconds of CPU time, at most
constexpr int64_t kCensusInterval = 50 * kMillisecond;  // at least

// `age` is that of the newest recording, and `cost` the CPU time of a tick.
int64_t interval_at(int64_t age, int64_t cost) {
  if (age < kSecond / 5) return std::max(kMillisecond / 2, 8 * cost);
  if (age < kSecond) return std::max(kMillisecond, 16 * cost);
  return std::max(std::clamp(age / 2000, 2 * kMillisecond, 5 * kMillisecond), 64 * cost);
}

}  // namespace

template <typename Visit>
void Sampler::each_profile(Visit visit) {
  if (attached_) return visit(*attached_->stacks);
  collector.each_recording([&](Recording& recording) {
    if (recording.stacks) visit(*recording.stacks);
  });
}

void Sampler::attach(InterpreterReader& reader, Recording& recording) {
  reader_ = &reader, attached_ = &recording, process_ = reader.other_process();
  resident_watch_ = std::make_shared<ResidentWatch>(&recording);
  newest_start_ = nanoseconds(CLOCK_MONOTONIC);
}

bool Sampler::tick_from_outside() {
  if (!reader_->is_readable()) return false;
  attached_->note_cpu_time();
  return tick();
}

void Sampler::start(InterpreterReader& reader, uintptr_t interpreter_code) {
  if (!reader_) reader_ = &reader, interpreter_code_ = interpreter_code;
  if (!resident_watch_) resident_watch_ = std::make_shared<ResidentWatch>();
  ++recordings_started_;
  newest_start_ = nanoseconds(CLOCK_MONOTONIC);
  wanted_ = true;
  launch();
}

void Sampler::stop() {
  wanted_ = false;
  join();
  next_tick_ = 0;
}

void Sampler::pause() { ++pauses_, join(); }

// A tick that fell due meanwhile is made up here. Otherwise a later line would get the time of every fork.
void Sampler::resume() {
  pauses_ -= pauses_ > 0;
  if (pauses_ || launched_) return;
  if (next_tick_ && next_tick_ <= nanoseconds(CLOCK_MONOTONIC) && clock_source != ClockSource::kManual) {
    next_tick_ = 0;
    tick_by_hand(State::kNative);
  }
  launch();
}

void Sampler::launch() {
  if (launched_ || !wanted_ || pauses_ || !reader_->is_readable()) return;
  RecursionGuard recursion_guard;
  cpu_signal::start(*reader_);
  stopping_ = 0;
  is_running_ = true;
  launched_ = thread_.start("proflens-sample", [](void* self) { static_cast<Sampler*>(self)->run(); }, this);
  troubles.no_thread = !launched_;
  if (!launched_) is_running_ = false;
}

void Sampler::join() {
  if (!std::exchange(launched_, false)) return;
  RecursionGuard recursion_guard;
  stopping_ = 1;
  syscall(SYS_futex, &stopping_, FUTEX_WAKE_PRIVATE, 1);
  thread_.join();
}

void Sampler::run() {
  prepare_sampling_thread();
  int64_t cost = 0, mean_cost = 0, spent = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  while (true) {
    int64_t time = nanoseconds(CLOCK_MONOTONIC);
    int64_t interval = interval_at(time - newest_start_, std::max(cost, mean_cost));
    cpu_signal::slow_down(time - newest_start_ > 10 * kSecond);
    if (resident_watch_->is_hurried()) interval = std::min(interval, std::max(kMillisecond, 8 * cost));
    if (!next_tick_) next_tick_ = time + interval / 2 + next_random() % interval;
    int64_t pause = std::max<int64_t>(next_tick_ - time, 0);
    timespec timeout{pause / kSecond, pause % kSecond};
    syscall(SYS_futex, &stopping_, FUTEX_WAIT_PRIVATE, 0, &timeout);
    if (stopping_) break;
    next_tick_ = 0;
    // A child that was forked from a thread ends with its last thread, which must not be this one.
    if (clock_source != ClockSource::kManual && !tick()) break;
    ++rounds_;
    int64_t before = std::exchange(spent, nanoseconds(CLOCK_THREAD_CPUTIME_ID));
    // A tick that met much new code is paid for over the next few hundred, not by a gap after it.
    mean_cost += (spent - before - mean_cost) / 256;
    cost += (std::min(spent - before, 2 * cost + 50'000) - cost) / 16;
  }
  is_running_ = false;
  std::lock_guard guard(ticking_);
  cpu_signal::stop();
  for (Followed& thread : threads_) thread.has_timer = false;
}

void Sampler::await_tick() {
  uint64_t enough = rounds_ + 2;  // one may have begun already
  int64_t deadline = nanoseconds(CLOCK_MONOTONIC) + kSecond;
  while (is_running_ && rounds_ < enough && nanoseconds(CLOCK_MONOTONIC) < deadline) {
    syscall(SYS_futex, &stopping_, FUTEX_WAKE_PRIVATE, 1);
    timespec moment{0, kMillisecond / 10};
    nanosleep(&moment, nullptr);
  }
}

void Sampler::tick_by_hand(State own_state) {
  RecursionGuard recursion_guard;
  if (wanted_ && reader_->is_readable()) tick(own_state);
}

// False once no Python thread is left.
bool Sampler::tick(std::optional<State> own_state) {
  std::lock_guard guard(ticking_);
  update_threads();
  if (!own_state && !process_ && ticks_ % 8 == 0) cpu_signal::check_handler();
  size_t parked = std::count_if(threads_.begin(), threads_.end(),
                                [](const Followed& thread) { return thread.still_for >= kStillLooks; });
  size_t turns = own_state ? 1 : parked / kParkedLooks + 1, position = 0;
  uintptr_t holder = turns > 1 ? reader_->read_gil().holder : 0;
  int64_t python_cpu_time = 0;
  samples_.clear();
  for (Followed& thread : threads_) {
    if (thread.python.system_id == paused_system_id) continue;
    bool is_due = thread.still_for < kStillLooks || position++ % turns == ticks_ % turns ||
                  thread.python.address == holder || thread.recordings_seen != recordings_started_ ||
                  reader_->is_attached(thread.python.address);
    thread.sample.has_run = false;
    if (is_due) python_cpu_time += look_at(thread, own_state);
    if (thread.has_stack) samples_.push_back(thread.sample);
  }
  ++ticks_;
  watch_resident();

  int64_t time = nanoseconds(CLOCK_MONOTONIC), elapsed = time - std::exchange(last_tick_, time);
  bool cores_busy = false;
  if (!own_state &&
      std::none_of(samples_.begin(), samples_.end(), [](auto& one) { return is_running(one.state); })) {
    int64_t before = std::exchange(process_cpu_time_, cpu_time_of_process(process_).value_or(0));
    cores_busy = before && process_cpu_time_ - before - python_cpu_time > elapsed / 2;
  } else {
    process_cpu_time_ = 0;
  }

  if (python_cpu_time) last_work_ = time;
  bool runs_event_loop = false;
  {
    CollectorLock lock;
    each_profile([&](StackProfile& profile) {
      profile.add_samples(samples_, cores_busy);
      runs_event_loop |= profile.wants_tasks();
    });
  }
  if (runs_event_loop && (own_state || time >= next_task_sweep_)) sample_tasks();
  if (own_state || time >= next_import_check_) note_imports();
  if (!own_state && time >= next_census_ && time - newest_start_ >= kCensusInterval) take_census();
  return !threads_.empty() || !threads_version_;  // the first reading of the list can be torn
}

void Sampler::watch_resident() {
  std::vector<ResidentWatch::Thread> seen;
  for (const Followed& thread : threads_) {
    if (thread.has_stack && thread.python.system_id != paused_system_id)
      seen.push_back(
          {thread.python.system_id, thread.sample.state, thread.still_for, thread.is_in_lock_code});
  }
  resident_watch_->tick(seen);
}

void Sampler::take_census() {
  int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  std::vector<int> python_threads;
  for (const ThreadSample& sample : samples_) python_threads.push_back(sample.system_id);
  if (std::optional<CoreDemand> demand = census_.take(process_, python_threads)) {
    CollectorLock lock;
    each_profile([&](StackProfile& profile) { profile.core_demands.add(*demand); });
  }
  next_census_ = last_tick_ + std::max(kCensusInterval, 500 * (nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start));
}

void Sampler::note_imports() {
  next_import_check_ = last_tick_ + 100 * kMillisecond;
  std::vector<Text> files = reader_->newly_imported_files();
  CollectorLock lock;
  collector.each_recording([&](Recording& recording) {
    if (!recording.stacks || recording.traces_lines) return;
    for (const Text& file : files) recording.selection.note_import(file, *reader_);
  });
}

void Sampler::update_threads() {
  uint64_t version = reader_->threads_version();
  bool any_ended =
      std::any_of(threads_.begin(), threads_.end(), [](auto& thread) { return thread.has_ended; });
  std::vector<PythonThread> listed;
  if ((version == threads_version_ && !any_ended) || !reader_->read_threads(listed)) return;
  threads_version_ = version;
  FlatMap<Followed> known;
  for (Followed& thread : threads_) known[thread.python.id] = thread;
  threads_.clear();
  for (const PythonThread& python : listed) {
    Followed& thread = threads_.emplace_back();
    if (!known.take(python.id, thread)) thread.python = python;
    thread.has_ended = false;
  }
  known.each([](uint64_t, Followed& ended) {
    if (ended.has_timer) cpu_signal::forget(ended.python.system_id);
  });
}

// Returns the CPU time that the thread has used since the last look.
int64_t Sampler::look_at(Followed& thread, std::optional<State> own_state) {
  if (!thread.has_stack) {
    read_stack(thread);
    if (!thread.has_stack) return ++thread.still_for, 0;
    thread.cpu_time = -1;
  }
  int system_id = thread.sample.system_id = thread.python.system_id;
  std::optional<int64_t> cpu_time = cpu_time_of(system_id, process_);
  if (!cpu_time) return thread.has_stack = false, thread.has_ended = true, 0;
  int64_t time = nanoseconds(CLOCK_MONOTONIC), elapsed = time - std::exchange(thread.looked_at, time);
  int64_t used = thread.cpu_time < 0 ? -1 : *cpu_time - thread.cpu_time;
  thread.cpu_time = *cpu_time;

  // A thread that has not run is where it was. A new recording has yet to hear where that is.
  bool is_news = std::exchange(thread.recordings_seen, recordings_started_) != recordings_started_;
  if (used == 0 && !is_news && !is_running(thread.sample.state)) return ++thread.still_for, 0;
  thread.still_for = 0;
  thread.sample.has_run = used != 0;
  bool is_own = own_state && system_id == this_system_id();
  if (!is_running(thread.sample.state)) thread.sample.woke_from = thread.sample.state;
  thread.sample.state = is_own ? *own_state : state_of(thread, elapsed, used);
  if (own_state) thread.sample.descheduled = 0;
  if (thread.sample.descheduled < 0.9) thread.sample.woke_from.reset();
  read_stack(thread);
  if (process_ && thread.sample.state == State::kPython && !stack_.frames.empty() &&
      reader_->is_in_native_call(stack_.frames.back()))
    thread.sample.state = State::kNative;
  if (!own_state && !process_ && is_running(thread.sample.state) && !std::exchange(thread.has_timer, true))
    cpu_signal::follow(system_id);
  if (thread.has_timer) take_native_sample(thread);
  return std::max<int64_t>(used, 0);
}

// `cpu_time` is -1 at the first look.
State Sampler::state_of(Followed& thread, int64_t elapsed, int64_t cpu_time) {
  ThreadSample& sample = thread.sample;
  sample.descheduled = 0;
  sample.call = {SystemCall::kRunning};
  if (waits_for_gpu(sample.system_id)) return State::kGpu;
  GilState gil = reader_->read_gil();
  bool holds_gil = gil.holder == thread.python.address || reader_->is_attached(thread.python.address);
  bool kept_its_core = cpu_time >= elapsed - elapsed / 16;
  if (holds_gil && kept_its_core && !process_) return gil.collecting ? State::kGc : State::kPython;
  std::optional<SystemCall> call = system_call_of(sample.system_id, process_);
  if (call && call->number != SystemCall::kRunning) {
    // A collection stops the threads that were running. They wait for no lock of the program's.
    bool was_running = cpu_time >= 0 && is_running(sample.state) && !thread.is_in_lock_code;
    if (gil.stops_the_world && gil.collecting && call->number == SYS_futex && was_running) return State::kGc;
    sample.call = *call;
    bool for_gil = call->number == SYS_futex && reader_->is_part_of_gil(call->arguments[0]);
    return for_gil ? State::kGil : state_in(*call);
  }
  // A waiter wakes every few milliseconds to ask again. On a busy machine it is then mostly found without a
  // core.
  if (!process_ && sample.state == State::kGil && gil.holder && !holds_gil && 0 <= cpu_time &&
      cpu_time < kGilRequestTime)
    return State::kGil;
  if (!call && cpu_time_of(sample.system_id, process_)) troubles.no_states = true;
  if (!call && !holds_gil && 2 * cpu_time < elapsed)
    return thread.is_in_lock_code ? State::kLock : State::kIo;
  if (process_) {
    int64_t waited = thread.run_queue.waited_by_delay(elapsed, run_delay_of(sample.system_id, process_));
    sample.descheduled = double(waited) / elapsed;
  } else if (cpu_time >= 0 && !kept_its_core) {
    int64_t waited =
        thread.run_queue.waited(elapsed, cpu_time, run_delay_of(sample.system_id), is_running(sample.state));
    sample.descheduled = double(waited) / elapsed;
  }
  return !holds_gil ? State::kNative : gil.collecting ? State::kGc : State::kPython;
}

// After a torn reading, the thread keeps the stack that it last had.
void Sampler::read_stack(Followed& thread) {
  CollectorLock lock;
  auto reading = reader_->read_stack(thread.python, stack_);
  if (reading == InterpreterReader::Reading::kTorn) return;
  thread.has_ended = reading == InterpreterReader::Reading::kEnded;
  thread.has_stack = !thread.has_ended && !stack_.frames.empty();
  if (!thread.has_stack) return;
  each_profile([&](StackProfile& profile) {
    profile.move_thread(thread.python.system_id, stack_);
    if (thread.cpu_time >= 0) profile.read_operands(thread.python.system_id, stack_, thread.cpu_time);
  });
  if (const Code* code = reader_->code_of(stack_.frames.back()))
    thread.is_in_lock_code =
        ends_with(code->file, "/threading.py") || ends_with(code->file, "/futures/thread.py");
}

void Sampler::take_native_sample(const Followed& thread) {
  NativeSample sample;
  if (!cpu_signal::take(thread.python.system_id, sample)) return;
  auto file_at = [&](uintptr_t address) {
    const CodeMappings::Mapping* mapping = mappings_.find(address);
    return mapping ? mapping->path : Text();
  };
  if (interpreter_file_.empty()) {
    interpreter_file_ = file_at(interpreter_code_);
    own_file_ = file_at(reinterpret_cast<uintptr_t>(interval_at));
  }
  const CodeMappings::Mapping* mapping = mappings_.find(sample.instruction);
  if (!mapping || mapping->path == own_file_) return;
  std::string_view library = mapping->path == interpreter_file_ ? std::string_view() : mapping->path;
  uintptr_t offset = library.empty() ? 0 : sample.instruction - mapping->start + mapping->file_offset;
  CollectorLock lock;
  each_profile([&](StackProfile& profile) {
    profile.add_native_sample(sample.frame, sample.holds_gil, library, offset, sample.weight);
  });
}

// A suspended task is on no thread's stack. A few stand for all, so that thousands cost little more.
void Sampler::sample_tasks() {
  int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  std::vector<PythonThread> threads;
  for (const Followed& thread : threads_) {
    if (thread.has_stack) threads.push_back(thread.python);
  }
  std::vector<uintptr_t> tasks = reader_->read_tasks(threads);
  // Once a loop has fallen idle all are read, since the one that it hangs for may be the odd one out.
  bool is_idle = last_tick_ - last_work_ > kSecond / 4;
  size_t count = std::min(tasks.size(), is_idle ? kTasksInIdleSweep : kTasksInSweep);
  std::vector<std::vector<RawFrame>> awaits;
  size_t finished = 0;  // before 3.14, a task is listed for as long as anything refers to it
  CollectorLock lock;
  for (size_t i = 0; i < count; ++i) {
    std::swap(tasks[i], tasks[i + next_random() % (tasks.size() - i)]);
    if (!reader_->read_awaits(tasks[i], awaits.emplace_back())) awaits.pop_back();
    finished += reader_->is_finished(tasks[i]);
  }
  size_t unfinished = count ? tasks.size() * (count - finished) / count : 0;
  each_profile([&](StackProfile& profile) {
    profile.event_loop_holds.tasks = unfinished;
    profile.add_awaits(awaits, double(tasks.size()) / std::max<size_t>(count, 1));
  });
  bool is_young = last_tick_ - newest_start_ < kSecond;
  // The first sweep also has to find asyncio, so one dear sweep does not delay the next.
  int64_t cost = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start;
  next_task_sweep_ =
      last_tick_ + (is_young ? 25 : 200) * std::min(cost, std::exchange(last_sweep_cost_, cost));
}

}  // namespace proflens

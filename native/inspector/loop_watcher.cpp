#include "inspector/loop_watcher.h"

#include <algorithm>

#include "cpython/python_heap.h"
#include "cpython/session.h"
#include "inspector/values.h"
#include "memory/small_batch.h"
#include "support/hash.h"

namespace proflens {
namespace {

constexpr size_t kMostLoops = 1024, kMostCursors = 8192;
constexpr int kMostRequests = 8;
constexpr double kWorthTelling = 256 << 10;  // bytes gained in all
constexpr int kBurst = 4096;                 // events
constexpr int64_t kShortestGap = 1000;       // nanoseconds between them, on average
constexpr int kResumable = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;

bool is_expression(PyCodeObject* code) {  // or a module
  return PyUnicode_GET_LENGTH(code->co_name) && PyUnicode_READ_CHAR(code->co_name, 0) == '<';
}

// Where a unit lies as seen from outside the loops from `inner` on, which count as one instruction each.
int flattened(int unit, const std::vector<CodeLoop>& loops, size_t inner) {
  for (; inner < loops.size(); ++inner) {
    if (loops[inner].contains(unit)) return ~loops[inner].first;
  }
  return unit;
}

bool is_before(int one, int other) { return std::max(one, ~one) < std::max(other, ~other); }

uint64_t digest_of_site(const RunningFrame& frame) {
  return uintptr_t(frame.address()) * 31 + uintptr_t(frame.code()) + frame.offset();
}

}  // namespace

LoopWatcher::LoopWatcher(Session& session) : session_(session), tracker_(*session.recording->tracker) {
  loops.reserve(kMostLoops);
}

Loop* LoopWatcher::loop_at(const Function& function, int line, bool is_call) {
  uint64_t key = uint64_t(function.id) << 32 | (is_call ? 0 : line);
  if (size_t* known = indexes_.find(key)) return &loops[*known];
  if (loops.size() == kMostLoops) return nullptr;
  indexes_[key] = loops.size();
  return &loops.emplace_back(Loop{&function, line, is_call});
}

Loop* LoopWatcher::library_loop_at(const UserFrame& user, PyCodeObject* code, int line) {
  uint64_t key = hash_of({user.line->id, uintptr_t(code), uint64_t(line)}) | uint64_t{1} << 63;
  if (size_t* known = indexes_.find(key)) return &loops[*known];
  if (loops.size() == kMostLoops) return nullptr;
  indexes_[key] = loops.size();
  Loop& loop = loops.emplace_back(Loop{user.function, user.line->number, false});
  append_utf8(loop.library, code->co_qualname);
  return &loop;
}

void LoopWatcher::sample(Loop& loop, const void* frame) {
  settled = tracker_.newest_serial();
  loop.last_ns = nanoseconds(CLOCK_MONOTONIC);
  if (loop.passes < loop.samples.next_pass()) return;
  Census census = tracker_.census();
  if (!loop.traced) census.small_level += small_batch.unreported() - untouched_in_newest_arena();
  loop.samples.sample(tracker_, std::move(census), hidden, loop.passes);
  double rate = 0;
  for (const Rise& rise : loop.samples.rises()) rate += rise.bytes_per_pass;
  // A leaked autograd graph is worth telling however small it still is.
  bool rises = rate * loop.passes >= kWorthTelling || (rate >= 500 && tensor_layout);
  if (rises || loop.told) loop.due_in = frame, has_due = true, loop.times_due += 1;
}

// A line is shared with the comprehensions and classes on it, so the running code may not be its function's.
int64_t LoopWatcher::visit(const Line& line) {
  RunningFrame frame = RunningFrame::innermost(this_python_thread());
  const Function& function = session_.recording->functions[line.function - 1];
  if (line.hits <= 2) {
    PythonStateGuard python_state;
    Code& running = codes_[session_.recording->tracer().frames.top()->function->id];
    if (!running.first) running.first = &line, running.loops = loops_of(frame.code());
    const Code* code = codes_.find(function.id);
    if (line.hits != 2 || !code) return INT64_MAX;
    bool repeats = std::any_of(code->loops.begin(), code->loops.end(), [&](const CodeLoop& loop) {
      return loop.line == line.number && !loop.is_comprehension;
    });
    RunningFrame caller = frame.caller();
    bool is_call = code->first == &line && caller && !session_.measures_lines_of(info_of(caller.code())) &&
                   !is_expression(frame.code());
    Loop* loop = repeats || is_call ? loop_at(function, line.number, false) : nullptr;
    if (loop) loop->traced = &line, loop->is_call = !repeats;
  }
  size_t* index = indexes_.find(uint64_t(function.id) << 32 | line.number);
  if (!index) return INT64_MAX;
  Loop& loop = loops[*index];
  loop.passes = line.hits;
  sample(loop, frame.address());
  return loop.samples.next_pass();
}

// A program that does little but allocate would pay for every event. Iterators still count what is skipped.
bool LoopWatcher::is_too_frequent() {
  if (to_skip_) return --to_skip_, true;
  if (++events_ < kBurst) return false;
  int64_t time = nanoseconds(CLOCK_MONOTONIC);
  if (time - burst_start_ < kBurst * kShortestGap) {
    to_skip_ = 16 * kBurst;
    for (Loop& loop : loops) loop.guesses += bool(loop.turns);
  }
  events_ = 0, burst_start_ = time;
  return false;
}

bool LoopWatcher::before_growth(const ThreadStack& stack) {
  if (is_too_frequent()) return false;
  frames_.clear();
  stack.user_frames(frames_);
  bool needs_loops = follow(frames_, true);
  if (tensor_layout && std::exchange(large_at_drivers_, tracker_.newest_large()) != tracker_.newest_large()) {
    // A loop that drives a model stands still while the model runs.
    bool has_moved =
        !locals.torch_call || std::exchange(call_at_drivers_, locals.torch_call) != locals.torch_call;
    if (has_moved) needs_loops |= follow_drivers(frames_);
  }
  return std::exchange(has_due, false) || needs_loops;
}

void LoopWatcher::read_loops(const std::vector<UserFrame>& frames) {
  bool has_read = false;
  auto read = [&](uint64_t key, PyCodeObject* running) {
    Code* code = codes_.find(key);
    if (!code || code->is_read || code->code != running) return;
    PythonStateGuard python_state;
    code->loops = loops_of(running);
    code->is_read = has_read = true;
  };
  for (const UserFrame& user : frames) read(user.function->id, RunningFrame(user.address).code());
  if (has_read) follow(frames, false);  // so that this pass counts too
  each_driver(frames,
              [&](const UserFrame&, RunningFrame frame) { read(uintptr_t(frame.code()), frame.code()); });
}

void LoopWatcher::follow_at_safe_point(const std::vector<UserFrame>& frames) {
  for (const UserFrame& user : frames) code_of(user.function->id, RunningFrame(user.address).code());
  read_loops(frames);
  follow(frames, true);
}

LoopWatcher::Code& LoopWatcher::code_of(uint64_t key, const PyCodeObject* running) {
  Code& code = codes_[key];
  if (code.code != running || code.size != Py_SIZE(running)) code = {running, Py_SIZE(running)};
  return code;
}

// The library's frames between the outermost call of a module and the user's line above that.
template <typename Visit>
void LoopWatcher::each_driver(const std::vector<UserFrame>& frames, Visit visit) {
  RunningFrame call(nullptr);
  auto user = frames.rbegin(), above = user;
  RunningFrame frame = RunningFrame::innermost(PyGILState_GetThisThreadState());
  for (; frame && user != frames.rend(); frame = frame.caller()) {
    if (frame.address() == user->address) ++user;
    if (is_named(frame.code()->co_name, "_wrapped_call_impl")) call = frame, above = user;
  }
  if (!call || user != frames.rend() || above == frames.rend()) return;
  for (frame = call.caller(); frame.address() != above->address; frame = frame.caller()) visit(*above, frame);
}

bool LoopWatcher::follow_drivers(const std::vector<UserFrame>& frames) {
  bool needs_loops = false;
  each_driver(frames, [&](const UserFrame& user, RunningFrame frame) {
    Code& code = code_of(uintptr_t(frame.code()), frame.code());
    if (!code.is_read && code.requests < kMostRequests) code.requests += 1, needs_loops = true;
    for (size_t index = 0; index < code.loops.size(); ++index) {
      if (code.loops[index].fetch >= 0) follow_loop(user, frame, code, index, true);
    }
  });
  return needs_loops;
}

bool LoopWatcher::follow(const std::vector<UserFrame>& frames, bool samples) {
  bool needs_loops = false;
  const void* outer = nullptr;
  for (const UserFrame& user : frames) {
    PyCodeObject* running = RunningFrame(user.address).code();
    const void* calling_user = std::exchange(outer, user.address);
    if (running->co_flags & CO_OPTIMIZED && is_expression(running)) continue;
    Code& code = code_of(user.function->id, running);
    // A function with a loop reaches a safe point as it jumps back. One without may always return first.
    if (!code.is_read && code.requests < kMostRequests) code.requests += 1, needs_loops = true;
    for (size_t index = 0; index < code.loops.size(); ++index)
      follow_loop(user, RunningFrame(user.address), code, index, samples);
    RunningFrame caller = RunningFrame(user.address).caller();
    if (caller && caller.address() != calling_user && !is_expression(running))
      follow_calls(user, code, samples);
  }
  return needs_loops;
}

LoopWatcher::Cursor* LoopWatcher::cursor_of(const Loop& loop, const void* frame, bool& is_new) {
  if (cursors_.size() >= kMostCursors) cursors_ = {};
  uint64_t key = uint64_t(&loop - loops.data()) << 52 ^ uintptr_t(frame);
  Cursor* known = cursors_.find(key);
  is_new = !known;
  return known ? known : &cursors_[key];
}

void LoopWatcher::count_turn(Loop& loop) {
  uint64_t serial = tracker_.newest_serial();
  bool is_dense = std::exchange(loop.serial, serial) != serial;
  // What was guessed so far all happened within the first pass.
  if (is_dense && !loop.turns && loop.guesses) {
    loop.samples = {}, loop.passes = 1, loop.guesses = 0;
    wasted_ns += std::exchange(loop.searched_ns, 0);
  }
  loop.passes += 1, loop.turns += 1, loop.sparse_turns += !is_dense;
}

void LoopWatcher::follow_loop(const UserFrame& user, RunningFrame frame, const Code& code, size_t index,
                              bool samples) {
  const CodeLoop& shape = code.loops[index];
  int unit = frame.offset() / 2;
  if (!shape.contains(unit) || shape.is_comprehension) return;
  Loop* loop = frame.address() == user.address ? loop_at(*user.function, shape.line, false)
                                               : library_loop_at(user, frame.code(), shape.line);
  if (!loop) return;
  bool is_new;
  Cursor& cursor = *cursor_of(*loop, frame.address(), is_new);
  Cursor now{flattened(unit, code.loops, index + 1), position_of(shape, frame)};
  bool has_left = shape.fetch >= 0 && !shape.has_iterator[unit - shape.first];
  if (!now.position && cursor.position && has_left) return;
  if (!now.position) {
    now.variables = now.unit >= 0 ? frame.digest_of_variables() : 0;
    now.site = digest_of_site(RunningFrame::innermost(PyGILState_GetThisThreadState()));
    now.torch_call = locals.torch_call;
  }
  Cursor last = std::exchange(cursor, now);
  bool is_same_call = now.torch_call && now.torch_call == last.torch_call;
  int64_t passes = loop->passes;
  loop->left = now.position ? now.position->left : -1;
  if (!loop->runs) {
    loop->runs = 1, loop->passes = !now.position || unit != shape.fetch;
    loop->serial = tracker_.newest_serial();
  } else if (now.position && last.position && now.position->iterator == last.position->iterator &&
             now.position->index >= last.position->index) {
    loop->passes += now.position->index - last.position->index;
    if (loop->passes != passes) loop->serial = tracker_.newest_serial();
  } else if (is_new || now.position || last.position) {
    loop->runs += 1;
    count_turn(*loop);
  } else if (is_before(now.unit, last.unit) || (now.unit == last.unit && now.variables != last.variables)) {
    count_turn(*loop);  // no instruction changes its frame's variables while it runs
  } else if (now.unit == last.unit && now.site == last.site && !is_same_call &&
             2 * loop->sparse_turns >= loop->turns) {
    loop->passes += 1, loop->guesses += 1;
  }
  if (samples && loop->passes != passes && loop->passes > 1) sample(*loop, user.address);
}

void LoopWatcher::follow_calls(const UserFrame& user, const Code& code, bool samples) {
  RunningFrame frame(user.address);
  Loop* loop = loop_at(*user.function, user.line->number, true);
  if (!loop) return;
  bool is_new, resumes = frame.code()->co_flags & kResumable;
  Cursor& cursor = *cursor_of(*loop, frame.address(), is_new);
  RunningFrame caller = frame.caller();
  Cursor now{flattened(frame.offset() / 2, code.loops, 0)};
  now.variables = now.unit >= 0 ? frame.digest_of_variables() : 0;
  now.caller = resumes ? 0 : digest_of_site(caller) ^ caller.digest_of_variables();
  Cursor last = std::exchange(cursor, now);
  if (!loop->runs) {
    loop->runs = loop->passes = 1, loop->serial = tracker_.newest_serial();
    return;
  }
  bool knows_loops = samples && (code.is_read || code.requests == kMostRequests);
  bool came_round =
      is_before(now.unit, last.unit) || (now.unit == last.unit && now.variables != last.variables);
  if (!is_new && now.caller == last.caller && !(knows_loops && came_round)) return;
  count_turn(*loop);
  if (samples) sample(*loop, user.address);
}

}  // namespace proflens

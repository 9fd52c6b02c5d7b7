#include "inspector/inspection_scheduler.h"

#include "cpython/safe_point.h"
#include "cpython/session.h"

namespace proflens {
namespace {

constexpr int kLinesAfterNewPeak = 6;

void serve_sessions() {
  if (locals.muted || locals.untracked) return;  // the recorder's own code is running
  Session::each([](Session& session) {
    if (session.inspector) session.inspector->serve();
  });
}

}  // namespace

InspectionScheduler::InspectionScheduler(Session& session, PyObject* probe)
    : probe(Ref::borrow(probe)),
      peaks(session),
      loops(session),
      session_(session),
      traced_(session.recording->traces_memory()) {
  CollectorLock lock;
  session.recording->inspector = this;
}

// The object stays, since another thread may be inside it.
void InspectionScheduler::detach() {
  {
    CollectorLock lock;
    session_.recording->inspector = nullptr;
  }
  probe = Ref();
  watching = false;
  session_.update_polling();
}

void InspectionScheduler::request_service() {
  if (traced_) session_.recording->tracker->pending_inspections = kLinesAfterNewPeak;
  if (!traced_) request_safe_point(serve_sessions);
}

void InspectionScheduler::before_large_allocation(int gpu, int64_t size) {
  if (peaks.before_allocation(gpu, size)) wants_names_ = true, request_service();
}

void InspectionScheduler::before_large_release(int, int64_t) {
  if (peaks.before_release()) wants_names_ = true, request_service();
}

void InspectionScheduler::before_growth(const ThreadStack& stack) {
  cues_.note_hooked_growth();
  bool has_crept = peaks.has_crept();
  if (has_crept) wants_look_ = wants_names_ = true;
  if (loops.before_growth(stack) || has_crept || cues_.has_any()) request_service();
}

void InspectionScheduler::after_tick(const ResidentParts& resident, const std::vector<int>& threads) {
  loops.hidden = resident.hidden;
  if (!cues_.note(resident, nanoseconds(CLOCK_MONOTONIC)) || threads.empty()) return;
  traced_ ? request_service() : request_safe_point_of(threads, serve_sessions);
}

template <typename Call>
bool InspectionScheduler::ask(Budget& budget, std::vector<UserFrame> frames, Call call) {
  if (parked_thread || !probe || !budget.has_time()) return false;
  parked_thread = this_python_thread();
  parked_frames = std::move(frames);
  Ticks start = now();
  {
    CallingOut calling_out;
    Ref held = Ref::borrow(probe);
    budget.spend(run_on_helper_thread([&] {
      if (!call(held)) PyErr_Clear();  // the probe reports its own errors; this one is for lack of memory
    }));
  }
  if (!traced_) locals.parked += now() - start;  // a tracer counts it as overhead
  parked_thread = nullptr;
  parked_frames.clear();
  return true;
}

void InspectionScheduler::name_by_search(std::vector<UserFrame> frames, uint64_t settled) {
  if (parked_thread || !naming_.has_time()) return;
  int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  std::vector<LiveBlock> blocks;
  {
    CollectorLock lock;
    blocks = peaks.take_unnamed(frames, settled);
  }
  auto name = [&](PyObject* held) {
    Ref sizes(PyDict_New());
    for (const LiveBlock& block : blocks) {
      Ref address(PyLong_FromSize_t(block.address)), size(PyLong_FromLongLong(block.size));
      if (!sizes || !address || !size || PyDict_SetItem(sizes, address, size) != 0) return Ref();
    }
    return call_method(held, "name", "(O)", sizes.get());
  };
  if (!blocks.empty()) ask(naming_, std::move(frames), name);
  naming_.spend(nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start);
}

void InspectionScheduler::look_for_garbage(std::vector<UserFrame> frames) {
  if (parked_thread || !tracings_.has_time()) return;
  int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID), bytes;
  {
    CollectorLock lock;
    bytes = peaks.unexplained_bytes(loops.settled, next_tracing_);
  }
  bool found = false;
  auto find = [&](PyObject* held) {
    Ref answer = call_method(held, "find_garbage", nullptr);
    return found = answer.get() == Py_True, std::move(answer);
  };
  if (bytes && ask(tracings_, std::move(frames), find)) next_tracing_ = 2 * bytes;
  tracings_.spend(nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start);
  if (found) tracings_ = Budget(kTracingAllowance, kTracingShare);  // only healthy programs need sparing
}

std::vector<std::pair<int, int>> InspectionScheduler::take_due_loops(const std::vector<UserFrame>& frames) {
  bool has_grown = !frames.empty() && cues_.take_growth();
  if (!traced_ && !frames.empty()) has_grown ? loops.follow_at_safe_point(frames) : loops.read_loops(frames);
  std::vector<std::pair<int, int>> due;
  for (Loop& loop : loops.loops) {
    if (!loop.due_in) continue;
    auto runs_it = [&](const UserFrame& frame) {
      return frame.address == loop.due_in && frame.function == loop.function;
    };
    auto frame = std::find_if(frames.begin(), frames.end(), runs_it);
    // A short handler may always have returned by the next safe point.
    if (frame == frames.end() && !(loop.is_call && loop.times_due > 1)) continue;
    due.push_back({&loop - loops.loops.data(), frame == frames.end() ? -1 : frame - frames.begin()});
    loop.due_in = nullptr, loop.times_due = 0, loop.told = !loop.samples.rises().empty();
  }
  return due;
}

void InspectionScheduler::serve() {
  if (!probe || parked_thread) return;
  CallingOut calling_out;
  std::vector<UserFrame> frames;
  std::vector<std::pair<int, int>> due;
  bool wants_names = false;
  uint64_t settled;
  auto survey = ResidentCues::Survey::kNone;
  {
    CollectorLock lock;
    frames = session_.user_frames();
    due = take_due_loops(frames);
    if (frames.empty() && due.empty()) return;
    if (!frames.empty()) {
      if (std::exchange(wants_look_, false)) peaks.look_if_in_budget(false);
      wants_names = std::exchange(wants_names_, false);
      survey = cues_.take_survey(nanoseconds(CLOCK_MONOTONIC));
    }
    settled = traced_ ? UINT64_MAX : loops.settled;
    searches_.spend(-std::exchange(loops.wasted_ns, 0));  // or the real passes would get no search
  }
  for (auto [loop, place] : due) {
    if (session_.recording->stopped()) return;
    int64_t before = searches_.left();
    ask(searches_, frames, [loop = loop, place = place](PyObject* held) {
      return call_method(held, "suspect", "ii", loop, place);
    });
    CollectorLock lock;
    loops.loops[loop].searched_ns += before - searches_.left();
  }
  if (wants_names && !session_.recording->stopped()) name_by_search(frames, settled);
  if (wants_names && !session_.recording->stopped()) look_for_garbage(frames);
  if (survey == ResidentCues::Survey::kNone || session_.recording->stopped()) return;
  ask(surveys_, std::move(frames), [&](PyObject* held) {
    return call_method(held, "survey", "O", survey == ResidentCues::Survey::kAtHigh ? Py_True : Py_False);
  });
}

void InspectionScheduler::visit(Line& line) {
  if (!probe) return void(line.look_at = INT64_MAX);
  bool is_due;
  {
    CollectorLock lock;
    bool after_peak = session_.recording->tracker->pending_inspections;
    // Small blocks announce nothing, and a line that runs for the first time may raise the peak with them.
    if (peaks.has_crept() || after_peak || (line.hits == 1 && peaks.is_near_bound()))
      peaks.look_if_in_budget(true);
    line.look_at = std::min(loops.visit(line), 2 * line.hits);
    is_due = std::exchange(loops.has_due, false) || wants_names_ || cues_.has_any();
  }
  if (is_due) serve();
}

void InspectionScheduler::watch() {
  bool is_alone = !parked_thread && watched_thread == this_python_thread();
  const OpenFrame* open = session_.recording->tracer().frames.top();
  uint32_t line = open && open->line ? open->line->id : 0;
  long long small_level = session_.recording->tracker->small_level();
  int64_t start = nanoseconds(CLOCK_MONOTONIC);
  auto call = [&](PyObject* held) { return call_method(held, "watch", "IL", line, small_level); };
  if (is_alone && watches_.has_time() && ask(searches_, {}, call))
    return watches_.spend(nanoseconds(CLOCK_MONOTONIC) - start);
  // A gap, or another thread's line, would charge a change to the wrong one. The probe starts afresh at the
  // next sample.
  watching = false;
  session_.update_polling();
}

void InspectionScheduler::finish() {
  wait_for_helper_threads();
  std::vector<UserFrame> frames;
  {
    CollectorLock lock;
    frames = session_.user_frames();
    peaks.finish();
  }
  name_by_search(std::move(frames), UINT64_MAX);
}

void look_around(ThreadTracer& tracer, Line& line) {
  Session* found = nullptr;
  Session::each(
      [&](Session& session) { found = &session.recording->tracer() == &tracer ? &session : found; });
  if (!found) return;
  Ticks start = now();
  Shared<int>& pending = found->recording->tracker->pending_inspections;
  found->inspector ? found->inspector->visit(line) : void(line.look_at = INT64_MAX);
  if (found->recording->stopped()) return;
  pending = std::max(pending - 1, 0);
  found->recording->tracer().add_overhead(now() - start);
}

}  // namespace proflens

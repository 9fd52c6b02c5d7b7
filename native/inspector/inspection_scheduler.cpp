#include "inspector/inspection_scheduler.h"

#include "cpython/bytecode.h"
#include "cpython/frame_slots.h"
#include "cpython/session.h"

namespace proflens {
namespace {

constexpr size_t kMostLoops = 1024;
constexpr int64_t kNever = INT64_MAX;
constexpr int64_t kEarnedAtNewPeak = 250'000;  // nanoseconds
constexpr double kWorthTelling = 256 << 10;    // bytes gained in all

int raise_error(void* error) {
  auto* value = static_cast<PyObject*>(error);
  PyErr_Restore(Py_NewRef(Py_TYPE(value)), value, nullptr);
  return -1;
}

// The probe lets out only what a signal handler raised while it ran, and that is the program's.
void hand_error_to_program() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Ref owned_type(type), owned(value), owned_traceback(traceback);
  if (!value || type == PyExc_RecursionError || type == PyExc_MemoryError) return;
  PyException_SetTraceback(value, Py_None);
  if (Py_AddPendingCall(raise_error, value) == 0) owned.release();
}

_PyFrameEvalFunction frame_hook() { return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()); }

}  // namespace

InspectionScheduler::InspectionScheduler(Session& session, PyObject* probe)
    : probe(Ref::borrow(probe)),
      session_(session),
      tracker_(*session.recording->tracker),
      own_hook_(frame_hook()) {}

template <typename... Arguments>
bool InspectionScheduler::call(Budget& budget, const char* method, const char* format,
                               Arguments... arguments) {
  // Under torch.compile's frame hook, the probe's own code would be compiled.
  bool foreign_hook = frame_hook() != own_hook_ && frame_hook() != _PyEval_EvalFrameDefault;
  if (busy_ || !probe || foreign_hook || !budget.has_time()) return false;
  int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  busy_ = true;
  {
    CallingOut calling_out;
    ++locals.looking;
    Ref held = Ref::borrow(probe);
    Ref only_loaded_code = call_method(held, method, format, arguments...);
    if (!only_loaded_code) hand_error_to_program();
    if (only_loaded_code.get() != Py_True) budget.add(start - nanoseconds(CLOCK_THREAD_CPUTIME_ID));
    --locals.looking;
  }
  busy_ = false;
  return true;
}

// A line is shared with the comprehensions and classes on it, so the running code may not be its function's.
void InspectionScheduler::find_loop(const Line& line) {
  PythonStateGuard python_state;
  RunningFrame frame = RunningFrame::innermost(this_python_thread()), caller = frame.caller();
  uint32_t running = session_.recording->tracer().frames.top()->function->id;
  if (!functions_.find(running)) functions_[running] = {&line, loop_lines(frame.code())};
  const FunctionLoops* function = functions_.find(line.function);
  if (line.hits != 2 || !function || loops.size() >= kMostLoops) return;
  bool repeats = std::count(function->lines.begin(), function->lines.end(), line.number);
  bool is_call = function->first == &line && caller && !session_.measures_lines_of(info_of(caller.code())) &&
                 !starts_with(text_of(frame.code()->co_name), "<");
  if (repeats || is_call) loops[line.id] = {{}, &line, !repeats};
}

// These two return the hit at which they want the line again.
int64_t InspectionScheduler::sample(const Line& line) {
  auto found = loops.find(line.id);
  if (found == loops.end()) return kNever;
  Loop& loop = found->second;
  if (line.hits < loop.samples.next_hit()) return loop.samples.next_hit();
  loop.samples.sample(tracker_, line.hits);
  double rate = 0;
  for (const Rise& rise : loop.samples.rises()) rate += rise.bytes_per_pass;
  // A leaked autograd graph is worth telling however small it still is.
  bool rises = rate * line.hits >= kWorthTelling ||
               (rate >= 500 && PyDict_GetItemString(PyImport_GetModuleDict(), "torch"));
  if ((rises || loop.told) && call(searches_, "suspect", "I", line.id)) loop.told = rises;
  return loop.samples.next_hit();
}

bool InspectionScheduler::could_matter(const Line& line) const {
  for (const MemoryTotals* memory = line.memory; memory; memory = memory->next) {
    int64_t reach = tracker_.counters(memory->device).level + memory->rise;
    if (memory->rise >= kLargeSize && reach > bounds[memory->device] + 4 * kLargeSize) return true;
  }
  return false;
}

int64_t InspectionScheduler::look(const Line& line, bool pending_inspections) {
  bool allocates = false;
  for (const MemoryTotals* memory = line.memory; memory; memory = memory->next) {
    allocates |= memory->rise >= kLargeSize && memory->allocated / line.hits >= kLargeSize / 4;
  }
  uint64_t newest = tracker_.newest_large();
  bool has_news = watches_blocks || newest != newest_seen_;
  bool looked = false;
  if (has_news && (pending_inspections || line.hits == 1 || (allocates && could_matter(line)))) {
    if (pending_inspections) looks_.add(kEarnedAtNewPeak);
    if ((looked = call(looks_, "look", nullptr))) newest_seen_ = newest;
  }
  return looked || allocates ? line.hits + 1 : 2 * line.hits;
}

void InspectionScheduler::visit(Line& line) {
  int pending_inspections = tracker_.pending_inspections;
  if (pending_inspections) tracker_.pending_inspections = pending_inspections - 1;
  if (line.hits <= 2) find_loop(line);
  int64_t next_sample = sample(line);
  if (!session_.recording->stopped()) line.look_at = std::min(next_sample, look(line, pending_inspections));
}

void InspectionScheduler::watch() {
  const OpenFrame* open = session_.recording->tracer().frames.top();
  uint32_t line = open && open->line ? open->line->id : 0;
  if (busy_ || call(searches_, "watch", "IL", line, static_cast<long long>(tracker_.small_level()))) return;
  // A gap would charge a change to the wrong line; the probe starts afresh at the next sample.
  watching = false;
  session_.update_polling();
}

void look_around(ThreadTracer& tracer, Line& line) {
  Session* found = nullptr;
  Session::each(
      [&](Session& session) { found = &session.recording->tracer() == &tracer ? &session : found; });
  if (!found) return;
  if (!found->inspector) {
    line.look_at = kNever;
    found->recording->tracker->pending_inspections = 0;
    return;
  }
  Ticks start = now();
  found->inspector->visit(line);
  if (!found->recording->stopped()) found->recording->tracer().add_overhead(now() - start);
}

}  // namespace proflens

// The engine of Python 3.12 and later: sys.monitoring, with line events only in measured code.
#include "cpython/engine.h"
#include "cpython/events.h"

#if PROFLENS_MONITORING

#include <cstddef>

#include "cpython/frame_slots.h"
#include "cpython/line_points.h"
#include "hooks/allocators.h"

namespace proflens {

const char* const kEngineName = kFreeThreaded ? "none" : "sys.monitoring";
EngineTroubles engine_troubles;

namespace {

PyObject* monitoring = nullptr;
PyObject* disable = nullptr;
int tool = -1;

struct {
  long frames, throwing, unwinding, lines, instructions, c_calls;
} events;

template <typename... Arguments>
Ref ask(const char* function, const char* format, Arguments... arguments) {
  return Ref(PyObject_CallMethod(monitoring, function, format, arguments...));
}

// Where unwinding is watched in all code, 3.15 crashes on a function that it had no memory to instrument. So
// there it is asked for in each code that has been entered.
constexpr bool kUnwindsLocally = PY_MINOR_VERSION >= 15;

bool set_local_events(CodeInfo& info, long wanted) {
  if (kUnwindsLocally) wanted |= events.unwinding;
  return info.has_local_events = ask("set_local_events", "iOl", tool, info.code, wanted);
}

PROFLENS_INLINE bool misses_unwinding(const CodeInfo& info) {
  return kUnwindsLocally && !info.has_local_events;
}

void watch_unwinding(CodeInfo& info) {
  if (!misses_unwinding(info)) return;
  PythonStateGuard python_state;
  set_local_events(info, 0);
}

void watch_unwinding_of_running_frames(PyThreadState* thread) {
  for (auto frame = RunningFrame::innermost(thread); frame; frame = frame.caller())
    watch_unwinding(info_of(frame.code()));
}

struct Frame {
  PyCodeObject* code;
  PyObject* offset = nullptr;
  PyThreadState* thread = this_python_thread();
  const void* address = running_frame(thread);

  PyObject* globals() const { return PyEval_GetGlobals(); }
  int line() const { return PyCode_Addr2Line(code, PyLong_AsLong(offset)); }
  Ref imported_name() const {
    PythonStateGuard python_state;
    PyFrameObject* frame = PyEval_GetFrame();
    return Ref(frame ? PyFrame_GetVarString(frame, "name") : nullptr);
  }
};

PROFLENS_INLINE PyCodeObject* as_code(PyObject* code) { return reinterpret_cast<PyCodeObject*>(code); }

PROFLENS_INLINE int as_int(PyObject* number) {
  return PyUnstable_Long_CompactValue(reinterpret_cast<PyLongObject*>(number));
}

// Before 3.14, which keeps spare ones, a large line number or offset is a new object for every event.
PROFLENS_INLINE int64_t size_of_number(PyObject* number) {
  return PY_MINOR_VERSION < 14 && as_int(number) > 256 ? block_size(sizeof(PyLongObject)) : 0;
}

template <Entry kEntry>
__attribute__((noinline)) PyObject* on_entry(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  Discount discount(size_of_number(arguments[1]));
  PyCodeObject* code = as_code(arguments[0]);
  CodeInfo& info = info_of(code);
  watch_unwinding(info);
  on_enter(Frame{code, arguments[1]}, info, kEntry);
  Py_RETURN_NONE;
}

PyObject* on_start(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  PyCodeObject* code = as_code(arguments[0]);
  CodeInfo& info = info_of(code);
  if (!misses_unwinding(info) && on_plain_start(Frame{code}, info)) Py_RETURN_NONE;
  return on_entry<Entry::kStart>(nullptr, arguments, 0, nullptr);
}

__attribute__((noinline)) PyObject* leave(PyObject* offset, Exit exit) {
  Discount discount(size_of_number(offset));
  PyThreadState* thread = this_python_thread();
  on_leave(thread, running_frame(thread), exit);
  Py_RETURN_NONE;
}

PyObject* on_finish(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  if (on_plain_finish(running_frame(this_python_thread()))) Py_RETURN_NONE;
  return leave(arguments[1], Exit::kFinish);
}

PyObject* on_yield(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  int flags = as_code(arguments[0])->co_flags;
  bool yields = flags & CO_ASYNC_GENERATOR
                    ? strcmp(Py_TYPE(arguments[2])->tp_name, "async_generator_wrapped_value") == 0
                    : !(flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE));
  return leave(arguments[1], yields ? Exit::kYield : Exit::kAwait);
}

__attribute__((noinline)) void on_any_line(PyObject* code, PyObject* line) {
  Discount discount(size_of_number(line));
  on_line(Frame{as_code(code)}, as_int(line));
}

PyObject* on_new_line(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  bool needs_discount = size_of_number(arguments[1]) && counting_allocations();
  bool done =
      !needs_discount && on_line_of_top_frame(running_frame(this_python_thread()), as_int(arguments[1]));
  if (!done) on_any_line(arguments[0], arguments[1]);
  Py_RETURN_NONE;
}

// A loop written on one line sends no line event, but sys.settrace counts each pass, and so do we.
PyObject* on_jump(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  PyCodeObject* code = as_code(arguments[0]);
  int from = as_int(arguments[1]), to = as_int(arguments[2]);
  if (to > from) return Py_NewRef(disable);
  auto& loops = info_of(code).loops_in_a_line;
  auto loop = std::find_if(loops.begin(), loops.end(), [&](auto& known) { return known.first == from; });
  if (loop == loops.end()) {
    int line = PyCode_Addr2Line(code, to);
    if (line < 0 || line != PyCode_Addr2Line(code, from)) return Py_NewRef(disable);
    loop = loops.insert(loop, {from, line});
  }
  Discount discount(size_of_number(arguments[1]) + size_of_number(arguments[2]));
  on_line(Frame{code}, loop->second);
  Py_RETURN_NONE;
}

PyObject* on_instruction(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  PyCodeObject* code = as_code(arguments[0]);
  const std::vector<int>& points = info_of(code).line_points;
  size_t unit = as_int(arguments[1]) / 2;
  int point = unit < points.size() ? points[unit] : 0, line = point >> kLinePointBits;
  if (!point) return Py_NewRef(disable);
  Discount discount(size_of_number(arguments[1]));
  each_measuring(Frame{code}, [&](ThreadTracer& tracer, OpenFrame& open) {
    bool begins = point & kBeginsLine && line != open.last_number;
    open.last_number = line;
    if (begins && point & kRepeatsLine) tracer.hit_line(open, line, now());
    if (begins || point & kRepeatsLine) hit_line(tracer, open, line);
  });
  Py_RETURN_NONE;
}

PyObject* on_call(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  Discount discount(size_of_number(arguments[1]));
  on_c_call(Frame{as_code(arguments[0])}, arguments[2]);
  Py_RETURN_NONE;
}

PyObject* on_c_return(PyObject*, PyObject* const* arguments, size_t, PyObject*) {
  Discount discount(size_of_number(arguments[1]));
  PyThreadState* thread = PyThreadState_Get();
  on_leave(thread, built_in_frame(running_frame(thread)), Exit::kBuiltIn);
  Py_RETURN_NONE;
}

// The cheapest thing that the interpreter can call.
struct Callback {
  PyObject base;
  vectorcallfunc function;
};

PyObject* make_callback(vectorcallfunc function) {
  static PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.Callback", sizeof(Callback)};
  if (!type.tp_call) {
    type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL;
    type.tp_vectorcall_offset = offsetof(Callback, function);
    type.tp_call = PyVectorcall_Call;
    if (PyType_Ready(&type) != 0) return nullptr;
  }
  Callback* callback = PyObject_New(Callback, &type);
  if (callback) callback->function = function;
  return reinterpret_cast<PyObject*>(callback);
}

bool register_callbacks(bool on) {
  long implied = 0;
  const struct {
    const char* event;
    vectorcallfunc function;
    long& group;
  } callbacks[] = {
      {"PY_START", on_start, events.frames},
      {"PY_RESUME", on_entry<Entry::kResume>, events.frames},
      {"PY_RETURN", on_finish, events.frames},
      {"PY_YIELD", on_yield, events.frames},
      {"PY_THROW", on_entry<Entry::kResume>, events.throwing},
      {"PY_UNWIND", on_finish, events.unwinding},
      {"LINE", on_new_line, events.lines},
      {"JUMP", on_jump, events.lines},
      {"INSTRUCTION", on_instruction, events.instructions},
      {"CALL", on_call, events.c_calls},
      {"C_RETURN", on_c_return, implied},
      {"C_RAISE", on_c_return, implied},
  };
  Ref names(PyObject_GetAttrString(monitoring, "events"));
  for (auto& callback : callbacks) {
    Ref event(names ? PyObject_GetAttrString(names, callback.event) : nullptr);
    Ref function(on ? make_callback(callback.function) : Py_NewRef(Py_None));
    if (!event || !function || !ask("register_callback", "iOO", tool, event.get(), function.get()))
      return false;
    callback.group |= PyLong_AsLong(event);
  }
  return true;
}

bool tool_is_free(int id) { return ask("get_tool", "i", id).get() == Py_None; }

bool claim_tool() {
  if (!monitoring) monitoring = Py_XNewRef(PySys_GetObject("monitoring"));
  if (monitoring && !disable) disable = PyObject_GetAttrString(monitoring, "DISABLE");
  // The ids that debuggers, coverage and cProfile expect to get come last.
  for (int id : {4, 3, 5, 2, 1, 0}) {
    if (!disable || !tool_is_free(id)) continue;
    if (!ask("use_tool_id", "is", id, "proflens")) return false;
    tool = id;
    return register_callbacks(true);
  }
  PyErr_SetString(PyExc_RuntimeError, "other tools hold all six sys.monitoring ids");
  return false;
}

void unwatch_unwanted_code() {
  for (CodeInfo* info = all_code_infos; info; info = info->next) {
    bool wanted = false;
    Session::each([&](Session& session) { wanted |= session.measures_lines_of(*info); });
    if (!(info->watched || info->holds_ranges) || wanted) continue;
    if (info->holds_ranges && Needs::of_sessions().frames) continue;
    info->watched = info->holds_ranges = false;
    if (!set_local_events(*info, 0)) PyErr_Clear();
  }
}

// Instruction events lose hits beside another tool's line events, which pay the slow lookup anyway.
bool others_may_watch_lines() {
  return !tool_is_free(0) || !tool_is_free(1) || PyThreadState_Get()->c_tracefunc;
}

}  // namespace

bool update_engine() {
  if (kFreeThreaded) return true;
  RecursionGuard recursion_guard;
  Needs needs = Needs::of_sessions();
  if (tool < 0 && !needs.frames) return true;
  if (tool < 0 && !claim_tool()) return false;
  long exceptions = events.throwing | (kUnwindsLocally ? 0 : events.unwinding);
  long everywhere = (needs.frames ? exceptions : 0) | (needs.every_frame ? events.frames : 0) |
                    (needs.c_calls ? events.c_calls : 0);
  if (!ask("set_events", "il", tool, everywhere)) return false;

  PythonStateGuard python_state;
  unwatch_unwanted_code();
  if (needs.frames) {
    each_python_thread(classify_running_frames);
    if (kUnwindsLocally) each_python_thread(watch_unwinding_of_running_frames);
  } else {
    for (CodeInfo* info = all_code_infos; info; info = info->next) info->has_local_events = false;
    register_callbacks(false);
    ask("free_tool_id", "i", std::exchange(tool, -1));
  }
  return true;
}

void watch_code(CodeInfo& info) {
  if (tool < 0) return;
  long wanted = events.frames;
  if (Needs::of_sessions().lines) {
    if (!info.watched) {
      bool own_line_rules = PY_MINOR_VERSION == 12 && !others_may_watch_lines();
      info.line_points = own_line_rules ? find_line_points(info.code) : std::vector<int>();
    }
    wanted |= info.line_points.empty() ? events.lines : events.instructions;
  }
  info.watched = true;
  set_local_events(info, wanted);
}

void follow_awaits(Session& session, PyThreadState* thread) {
  if (tool < 0 || !session.measures.only_chosen) return;
  ThreadTracer& tracer = session.tracer(thread);
  const void* followed = nullptr;
  for (size_t index = tracer.calls.size(); index-- > 0 && !followed;) followed = tracer.calls[index].frame;
  PythonStateGuard python_state;
  std::vector<const void*> unseen;
  for (auto frame = RunningFrame::innermost(thread); frame && frame.address() != followed;
       frame = frame.caller()) {
    if (!(frame.code()->co_flags & kAwaitingCode)) continue;
    unseen.push_back(frame.address());
    CodeInfo& info = info_of(frame.code());
    if (!std::exchange(info.holds_ranges, true) && !info.watched) set_local_events(info, events.frames);
  }
  for (; !unseen.empty(); unseen.pop_back()) tracer.enter_call(unseen.back(), 0, Entry::kStart, true, now());
}

}  // namespace proflens

#endif

// The engine of Python 3.11. A frame-evaluation hook (PEP 523) sees calls, and turns the C trace
// function on only while a measured frame runs, so that all other code keeps its speed.
#include "cpython/arguments.h"
#include "cpython/engine.h"
#include "cpython/events.h"

#if !PROFLENS_MONITORING

#include <pthread.h>

#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE

namespace proflens {

const char* const kEngineName = "frame hook";
EngineTroubles engine_troubles;

namespace {

constexpr int kGeneratorFlags = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR;

Needs needs;
uint64_t updates = 0;
int stepped_aside = 0;                     // threads that are running their deep frames without the hook
FlatMap<Py_tracefunc> displaced;           // by thread: the tracer of a debugger or of coverage.py
_PyFrameEvalFunction passes_on = nullptr;  // another tool's hook, which was seen to call ours
uint64_t unhooked_from = 0;  // while the tracer alone follows calls: the first id of a thread that has none

struct ThreadState {
  uintptr_t stack_end, stack_middle;
  const _PyInterpreterFrame* hooked_frame;
  bool forwarding;
};

PROFLENS_THREAD_LOCAL ThreadState here;

struct Frame {
  PyThreadState* thread;
  _PyInterpreterFrame* address;
  PyCodeObject* code = address->f_code;

  PyObject* globals() const { return address->f_globals; }
  int line() const { return PyCode_Addr2Line(code, _PyInterpreterFrame_LASTI(address) * 2); }
  PyObject* imported_name() const { return address->localsplus[0]; }

  bool is_generator() const { return address->owner == FRAME_OWNED_BY_GENERATOR; }

  Entry entry(bool thrown, int last_unstarted) const {
    bool started = is_generator() && _PyInterpreterFrame_LASTI(address) > last_unstarted;
    return started || thrown ? Entry::kResume : Entry::kStart;
  }

  Exit exit(PyObject* result) const {
    if (!is_generator() || _PyFrame_GetGenerator(address)->gi_frame_state != FRAME_SUSPENDED)
      return Exit::kFinish;
    bool yields = code->co_flags & CO_ASYNC_GENERATOR
                      ? result && Py_IS_TYPE(result, &_PyAsyncGenWrappedValue_Type)
                      : !(code->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE));
    return yields ? Exit::kYield : Exit::kAwait;
  }
};

int trace(PyObject* argument, PyFrameObject* frame, int event, PyObject* value);
int profile(PyObject* argument, PyFrameObject* frame, int event, PyObject* value);
PyObject* evaluate(PyThreadState* thread, _PyInterpreterFrame* address, int thrown);

// A frame that the hook ran without tracing sends its call event after all if something turns tracing on.
bool is_open(const PyThreadState* thread, const void* frame) {
  bool open = false;
  Session::each([&](Session& session) {
    const OpenCall* call = session.tracer(thread).calls.top();
    open |= call && call->frame == frame;
  });
  return open;
}

Py_tracefunc displaced_on(const PyThreadState* thread) {
  Py_tracefunc* found = displaced.find(thread->id);
  return found ? *found : nullptr;
}

// Only the function is swapped. Its argument stays the other tool's, which is what sys.gettrace() returns.
void take_tracer(PyThreadState* thread) {
  if (thread->c_tracefunc == trace) return;
  Py_tracefunc ignored;
  thread->c_tracefunc ? void(displaced[thread->id] = thread->c_tracefunc)
                      : void(displaced.take(thread->id, ignored));
  thread->c_tracefunc = trace;
}

void give_tracer_back(PyThreadState* thread) {
  if (thread->c_tracefunc == trace) thread->c_tracefunc = displaced_on(thread);
}

void update_profiler(PyThreadState* thread) {
  if (!needs.c_calls && thread->c_profilefunc == profile) thread->c_profilefunc = nullptr;
  if (!needs.c_calls || thread->c_profilefunc == profile) return;
  thread->c_profilefunc ? void(++engine_troubles.foreign_hooks) : void(thread->c_profilefunc = profile);
}

// Sets whether the thread's next or current frame sends events.
void set_tracing(PyThreadState* thread, bool for_us) {
  if (for_us && needs.frames) take_tracer(thread);
  bool tracer =
      thread->c_tracefunc == trace ? for_us || displaced_on(thread) : thread->c_tracefunc != nullptr;
  thread->cframe->use_tracing = tracer || thread->c_profilefunc ? 255 : 0;
}

// Never replaces an unknown hook: torch.compile puts its own above ours and calls down to it.
bool take_hook(PyInterpreterState* interpreter) {
  _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  if (current == _PyEval_EvalFrameDefault && !stepped_aside)
    _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate);
  return current == _PyEval_EvalFrameDefault || current == evaluate;
}

void give_hook_back(PyInterpreterState* interpreter) {
  if (_PyInterpreterState_GetEvalFrameFunc(interpreter) != evaluate) return;
  _PyInterpreterState_SetEvalFrameFunc(interpreter, _PyEval_EvalFrameDefault);
}

void find_stack() {
  RecursionGuard recursion_guard;
  pthread_attr_t attributes;
  void* end = nullptr;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &end, &size);
    pthread_attr_destroy(&attributes);
  }
  here.stack_end = uintptr_t(end);
  here.stack_middle = uintptr_t(end) + size / 2 + 1;
}

PROFLENS_INLINE bool stack_is_half_used() {
  if (PROFLENS_UNLIKELY(!here.stack_middle)) find_stack();
  auto position = uintptr_t(__builtin_frame_address(0));
  return position < here.stack_middle && position > here.stack_end;
}

// With a hook, every Python call takes C stack. Without one calls are inlined, and the trace function
// alone follows them, more slowly.
__attribute__((noinline)) PyObject* evaluate_deep(PyThreadState* thread, _PyInterpreterFrame* address,
                                                  int thrown) {
  ++engine_troubles.deep_stacks;
  ++stepped_aside;
  give_hook_back(thread->interp);
  bool traced_before = thread->cframe->use_tracing;
  if (!thread->tracing) set_tracing(thread, true);
  PyObject* result = _PyEval_EvalFrameDefault(thread, address, thrown);
  if (!thread->tracing) set_tracing(thread, traced_before);
  --stepped_aside;
  if (needs.frames) take_hook(thread->interp);
  return result;
}

// Tracing makes the interpreter allocate a frame object for each call.
int64_t frame_object_size(const Frame& frame) {
  if (frame.address->frame_obj || frame.is_generator()) return 0;
  int slots = frame.code->co_nlocalsplus + frame.code->co_stacksize;
  int64_t size = 2 * sizeof(void*) + PyFrame_Type.tp_basicsize + slots * PyFrame_Type.tp_itemsize;
  return size < int64_t(kListedSize) ? block_size(size) : size;
}

__attribute__((noinline)) PyObject* evaluate_traced(const Frame& frame, int thrown, bool lined) {
  PyThreadState* thread = frame.thread;
  bool traced_before = thread->cframe->use_tracing;
  uint64_t updates_before = updates;
  const _PyInterpreterFrame* outer = std::exchange(here.hooked_frame, frame.address);
  update_profiler(thread);
  set_tracing(thread, lined);
  Discount discount(lined ? frame_object_size(frame) : 0);
  PyObject* result = _PyEval_EvalFrameDefault(thread, frame.address, thrown);
  on_leave(thread, frame.address, frame.exit(result));
  here.hooked_frame = outer;
  set_tracing(thread, needs.lines && (traced_before || updates != updates_before));
  return result;
}

PyObject* evaluate(PyThreadState* thread, _PyInterpreterFrame* address, int thrown) {
  if (PROFLENS_UNLIKELY(!needs.frames)) {  // another tool had put this hook away, and has now restored it
    passes_on = _PyInterpreterState_GetEvalFrameFunc(thread->interp);
    give_hook_back(thread->interp);
    return _PyEval_EvalFrameDefault(thread, address, thrown);
  }
  if (PROFLENS_UNLIKELY(stack_is_half_used())) return evaluate_deep(thread, address, thrown);
  if (PROFLENS_UNLIKELY(thread->tracing)) return _PyEval_EvalFrameDefault(thread, address, thrown);

  Frame frame{thread, address};
  CodeInfo& info = info_of(frame.code);
  if (info.may_drop_arguments) take_arguments_from(thread->cframe->current_frame, address, info);
  bool only_makes_generator = frame.code->co_flags & kGeneratorFlags && !frame.is_generator();
  bool lined =
      !only_makes_generator && on_enter(frame, info, frame.entry(thrown, frame.code->_co_firsttraceable - 1));
  if (lined || thread->cframe->use_tracing || needs.c_calls) return evaluate_traced(frame, thrown, lined);

  uint64_t updates_before = updates;
  PyObject* result = _PyEval_EvalFrameDefault(thread, address, thrown);
  on_leave(thread, address, frame.exit(result));
  // The callee may have started a session or another tracer.
  if (PROFLENS_UNLIKELY(thread->cframe->use_tracing))
    set_tracing(thread, needs.lines && updates != updates_before);
  return result;
}

__attribute__((noinline)) int forward(PyThreadState* thread, PyObject* argument, PyFrameObject* frame,
                                      int event, PyObject* value) {
  Py_tracefunc other = displaced_on(thread);
  if (!other || here.forwarding) return 0;  // a tracer that wraps ours would call back for ever
  here.forwarding = true;
  int status = other(argument, frame, event, value);
  here.forwarding = false;
  if (needs.frames) take_tracer(thread);  // it may have reinstalled or removed itself
  return status;
}

__attribute__((noinline)) int trace_any(PyObject* argument, PyFrameObject* object, int event,
                                        PyObject* value) {
  PyThreadState* thread = this_python_thread();
  Frame frame{thread, object->f_frame};
  if (PROFLENS_UNLIKELY(here.forwarding)) return 0;
  if (PROFLENS_LIKELY(event == PyTrace_LINE)) {
    on_line(frame, object->f_lineno);
  } else if (frame.address != here.hooked_frame) {
    // The hook did not see this frame: it is older than the session, very deep, or another tool has the hook.
    if (event == PyTrace_CALL && needs.frames) {
      take_hook(thread->interp);
      if (!is_open(thread, frame.address))
        on_enter(frame, info_of(frame.code), frame.entry(false, frame.code->_co_firsttraceable));
    }
    if (event == PyTrace_RETURN) on_leave(thread, frame.address, frame.exit(value));
  }
  int status = PROFLENS_UNLIKELY(displaced.size()) ? forward(thread, argument, object, event, value) : 0;
  if (PROFLENS_UNLIKELY(!needs.frames)) give_tracer_back(thread);
  return status;
}

// While tracing is on, the interpreter binds a built-in method to its object before it calls it.
__attribute__((noinline)) void note_refused_resize(PyObject* kind_value_traceback) {
  PyObject* error = PyTuple_GET_ITEM(kind_value_traceback, 1);
  if (!Py_IS_TYPE(error, reinterpret_cast<PyTypeObject*>(PyExc_ValueError))) return;
  PyObject* arguments = reinterpret_cast<PyBaseExceptionObject*>(error)->args;
  PythonStateGuard python_state;
  Text message = PyTuple_Size(arguments) == 1 ? text_of(PyTuple_GET_ITEM(arguments, 0)) : Text();
  engine_troubles.refused_resizes +=
      starts_with(message, "cannot resize an array that") && message.find("refcheck") != Text::npos;
}

int trace(PyObject* argument, PyFrameObject* object, int event, PyObject* value) {
  bool alone = displaced.size() == 0;
  if (event == PyTrace_LINE && alone && on_line_of_top_frame(object->f_frame, object->f_lineno)) return 0;
  if (PROFLENS_UNLIKELY(event == PyTrace_EXCEPTION)) note_refused_resize(value);
  // The hook itself follows the calls of the frames that it runs.
  if (event != PyTrace_LINE && alone && object->f_frame == here.hooked_frame && needs.frames) return 0;
  return trace_any(argument, object, event, value);
}

int profile(PyObject*, PyFrameObject* object, int event, PyObject* callable) {
  Frame caller{PyThreadState_Get(), object->f_frame};
  if (event == PyTrace_C_CALL) on_c_call(caller, callable);
  if (event == PyTrace_C_RETURN || event == PyTrace_C_EXCEPTION) {
    on_leave(caller.thread, built_in_frame(caller.address), Exit::kBuiltIn);
  }
  return 0;
}

uint64_t take_thread_id(PyInterpreterState* interpreter) {
  PyThreadState* unused = PyThreadState_New(interpreter);
  if (!unused) return 0;
  uint64_t id = unused->id;
  PyThreadState_Clear(unused);
  PyThreadState_Delete(unused);
  return id;
}

// Without the hook the tracer follows calls, but not in a thread that began later, or that replaced it.
// torch.compile leaves its hook in place for good after some errors, so this can be how all recordings run.
void check_for_missed_calls(PyInterpreterState* interpreter, bool hooked) {
  if (unhooked_from) {
    bool missed = take_thread_id(interpreter) != std::exchange(unhooked_from, 0);
    each_python_thread([&](PyThreadState* thread) { missed |= thread->c_tracefunc != trace; });
    engine_troubles.foreign_hooks += missed;
  }
  _PyFrameEvalFunction current = _PyInterpreterState_GetEvalFrameFunc(interpreter);
  if (current != passes_on) passes_on = nullptr;
  if (needs.frames && !hooked && !passes_on) unhooked_from = take_thread_id(interpreter) + 1;
}

}  // namespace

bool update_engine() {
  PythonStateGuard python_state;
  PyInterpreterState* interpreter = PyInterpreterState_Get();
  needs = Needs::of_sessions();
  ++updates;
  bool hooked = needs.frames && take_hook(interpreter);
  check_for_missed_calls(interpreter, hooked);
  if (needs.frames && !here.stack_middle) find_stack();
  if (!needs.frames) give_hook_back(interpreter);

  each_python_thread([&](PyThreadState* thread) {
    update_profiler(thread);
    if (!needs.frames) give_tracer_back(thread);
    bool traced = needs.frames && (classify_running_frames(thread) || !hooked || needs.c_calls);
    if (traced) take_tracer(thread);
    if (thread->tracing) return;
    // The interpreter hands this flag from each C frame to its caller.
    if (traced) thread->cframe->use_tracing = 255;
    if (!needs.frames) set_tracing(thread, false);
  });
  return true;
}

void watch_code(CodeInfo&) {}
void follow_awaits(Session&, PyThreadState*) {}  // the hook sees them all

}  // namespace proflens

#endif

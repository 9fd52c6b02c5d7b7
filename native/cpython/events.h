// Hands the engines' events to every running session. This is the hot path. Polling and looks at
// memory call into Python, after which a session may have stopped.
//
// A `Frame` is an engine's view of the running frame: address, code, thread, and on demand globals(),
// line() and imported_name().
#pragma once

#include "cpython/python_heap.h"
#include "cpython/returns.h"
#include "cpython/session.h"

namespace proflens {

constexpr int kAwaitingCode = CO_COROUTINE | CO_ASYNC_GENERATOR | CO_ITERABLE_COROUTINE;

struct Needs {
  bool frames = false, every_frame = false, lines = false, c_calls = false;

  static Needs of_sessions() {
    Needs needs;
    Session::each([&](Session& session) {
      const Session::Measures& measures = session.measures;
      needs.frames |= measures.lines || measures.calls;
      needs.every_frame |= (measures.lines || measures.calls) && !measures.only_chosen;
      needs.lines |= measures.lines;
      needs.c_calls |= measures.calls && measures.c_calls;
    });
    return needs;
  }
};

// False if the session stopped meanwhile.
PROFLENS_INLINE bool poll(Session& session) {
  if (PROFLENS_LIKELY(!session.polls)) return true;
  session.poll();
  return !session.recording->stopped();
}

// Returns whether any session measures the frame's lines.
template <typename Frame>
PROFLENS_INLINE bool on_enter(const Frame& frame, CodeInfo& info, Entry entry) {
  if (locals.muted) return false;
  bool awaits = frame.code->co_flags & kAwaitingCode;
  bool lined = false;
  Session::each([&](Session& session) __attribute__((always_inline)) {
    CodeUse& use = session.use_of(info, [&] { return frame.globals(); });
    Function* function = use.function;
    if (function && !poll(session)) return;
    ThreadTracer& tracer = session.tracer(frame.thread);
    uint32_t label = session.measures.calls && use.in_tree ? use.label : 0;
    if (PROFLENS_UNLIKELY(!label) && session.measures.calls && use.in_tree && tracer.wants_functions()) {
      label = use.is_import ? session.label_of_import(frame.imported_name())
                            : session.label_of(use, frame.code, frame.address);
    }
    if (!label && !function && !awaits)
      return tracer.add_overhead(session.recording->options.costs.skipped_call);
    if (const Return& latest = tracer.share().latest_return;
        latest.frame && latest.frame != frame.address && is_finalizer(frame.thread, frame.address, latest))
      tracer.enter_finalizer(frame.address);
    Ticks time = now();
    if (function)
      tracer.enter_frame(frame.address, *function, entry, entry == Entry::kResume ? frame.line() : 0, time);
    if (label || awaits) tracer.enter_call(frame.address, label, entry, awaits, time);
    lined |= function != nullptr;
  });
  return lined;
}

// The usual start and end of a function with no measured lines, where only time is measured. False if
// on_enter() or on_leave() must take the event.
template <typename Frame>
PROFLENS_INLINE bool on_plain_start(const Frame& frame, CodeInfo& info) {
  Session* session = Session::sole;
  if (!session || session->recording->traces_memory() || !session->measures.calls || locals.muted)
    return false;
  const CodeUse* use = session->known_use_of(info);
  if (!use || use->function || !use->label || !use->in_tree || frame.code->co_flags & kAwaitingCode)
    return false;
  ThreadTracer& tracer = session->recording->latest_tracer();
  return session->recording->had_last_event() && tracer.naming_tries >= Session::kNamingTries &&
         tracer.enter_call_for_time(frame.address, use->label, running_greenlet(frame.thread));
}

PROFLENS_INLINE bool on_plain_finish(const void* frame) {
  Session* session = Session::sole;
  return session && !session->recording->traces_memory() &&
         session->recording->latest_tracer().leave_call_for_time(frame);
}

PROFLENS_INLINE void on_leave(const PyThreadState* thread, const void* frame, Exit exit) {
  if (locals.muted) return;
  Session::each([&](Session& session) __attribute__((always_inline)) {
    ThreadTracer* tracer = &session.tracer(thread);
    bool lined = tracer->open_frame(frame);
    if (!lined && !tracer->may_hold_call(frame)) return;
    if (lined && PROFLENS_UNLIKELY(session.polls)) {
      if (!poll(session)) return;
      tracer = &session.tracer(thread);
    }
    if (exit == Exit::kFinish && session.recording->traces_memory())
      tracer->expect_release(frame, return_from(thread, frame));
    Ticks time = now();
    if (lined) tracer->leave_frame(exit, time);
    tracer->leave_call(frame, exit, time);
  });
}

// The session's entry for a frame that is not on top of its stack: one that was running before the
// session began, or whose callees' exits were not seen. Null if the session does not measure it.
template <typename Frame>
__attribute__((noinline)) OpenFrame* find_open_frame(Session& session, ThreadTracer& tracer,
                                                     const Frame& frame) {
  tracer.follow(running_greenlet(frame.thread));
  if (OpenFrame* open = tracer.open_frame(frame.address)) return open;
  Function* function = session.use_of(info_of(frame.code), [&] { return frame.globals(); }).function;
  if (!function) return nullptr;
  for (size_t index = tracer.frames.size(); index-- > 0;) {
    if (tracer.frames[index].frame != frame.address) continue;
    while (tracer.frames.size() > index + 1) tracer.leave_frame(Exit::kFinish, now());
    return tracer.frames.top();
  }
  return &tracer.enter_frame(frame.address, *function, Entry::kResume, 0, now());
}

// Calls visit(tracer, open frame) for each session that measures the frame's lines.
template <typename Frame, typename Visit>
PROFLENS_INLINE void each_measuring(const Frame& frame, Visit visit) {
  if (locals.muted) return;
  Session::each([&](Session& session) __attribute__((always_inline)) {
    if (!poll(session)) return;
    ThreadTracer& tracer = session.recording->tracer();
    OpenFrame* open = tracer.open_frame(frame.address);
    if (PROFLENS_LIKELY(open) || (open = find_open_frame(session, tracer, frame))) visit(tracer, *open);
  });
}

__attribute__((noinline)) inline void hit_line(ThreadTracer& tracer, OpenFrame& open, int line) {
  if (PROFLENS_UNLIKELY(tracer.hit_line(open, line, now()))) look_around(tracer, *open.line);
}

// The usual line event. False if on_line() must take it. Frames of different threads have different
// addresses, so a match needs no look at the thread.
PROFLENS_INLINE bool on_line_of_top_frame(const void* frame, int line) {
  if (PROFLENS_UNLIKELY(!Session::sole)) return false;
  Recording& recording = *Session::sole->recording;
  ThreadTracer& tracer = recording.latest_tracer();
  OpenFrame* open = tracer.open_frame(frame);
  if (PROFLENS_UNLIKELY(!open)) return false;
  auto time = [&] { return Session::sole->measures.line_times ? now() : open->line_start.get(); };
  bool done = recording.traces_memory() ? tracer.hit_line_for_cpu_memory(*open, line, time())
                                        : tracer.hit_line_for_time(*open, line);
  if (PROFLENS_UNLIKELY(!done)) hit_line(tracer, *open, line);
  return true;
}

template <typename Frame>
PROFLENS_INLINE void on_line(const Frame& frame, int line) {
  each_measuring(frame, [&](ThreadTracer& tracer, OpenFrame& open) { hit_line(tracer, open, line); });
}

// A built-in has no frame, so it borrows an address inside its caller's.
inline const void* built_in_frame(const void* caller) { return static_cast<const char*>(caller) + 1; }

template <typename Frame>
void on_c_call(const Frame& caller, PyObject* callable) {
  const PyMethodDef* definition = nullptr;
  if (PyCFunction_Check(callable)) definition = reinterpret_cast<PyCFunctionObject*>(callable)->m_ml;
  if (Py_IS_TYPE(callable, &PyMethodDescr_Type)) {
    definition = reinterpret_cast<PyMethodDescrObject*>(callable)->d_method;
  }
  if (!definition || locals.muted) return;
  Session::each([&](Session& session) {
    if (!session.measures.calls || !session.measures.c_calls) return;
    if (!session.use_of(info_of(caller.code), [&] { return caller.globals(); }).in_tree) return;
    ThreadTracer& tracer = session.tracer(caller.thread);
    uint32_t label = tracer.wants_functions() ? session.label_of_built_in(callable, definition) : 0;
    if (label) tracer.enter_call(built_in_frame(caller.address), label, Entry::kStart, false, now());
  });
}

// Classifies what is running already, such as the function that holds `with record():`.
// Returns whether the lines of any of it are measured.
inline bool classify_running_frames(PyThreadState* thread) {
  bool lined = false;
  each_running_frame(thread, [&](PyFrameObject* frame, PyCodeObject* code) {
    Ref globals(PyFrame_GetGlobals(frame));
    Session::each([&](Session& session) {
      lined |= session.use_of(info_of(code), [&] { return globals.get(); }).function != nullptr;
    });
    return true;
  });
  return lined;
}

template <typename Visit>
void each_python_thread(Visit visit) {
  PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
  for (; thread; thread = PyThreadState_Next(thread)) visit(thread);
}

// The memory that pymalloc or malloc takes for an object of this size.
constexpr int64_t block_size(int64_t size) {
  return size <= 512 ? (size + 15) & -16 : ((size + 23) & -16) - 8;
}

// While it lives, an object that the interpreter makes only to send us an event is not the program's.
class Discount {
 public:
  PROFLENS_INLINE explicit Discount(int64_t size)
      : size_(collector.traces_small && !locals.untracked && counts_small_objects() ? size : 0) {
    if (size_) each_tracer([&](ThreadTracer& tracer) { tracer.discount(size_); });
  }
  PROFLENS_INLINE ~Discount() {
    if (size_) each_tracer([&](ThreadTracer& tracer) { tracer.restore(size_); });
  }
  Discount(const Discount&) = delete;

 private:
  template <typename Visit>
  static void each_tracer(Visit visit) {
    Session::each([&](Session& session) {
      if (session.recording->options.cpu_memory && session.recording->traces_memory())
        visit(session.recording->tracer());
    });
  }

  int64_t size_;
};

}  // namespace proflens

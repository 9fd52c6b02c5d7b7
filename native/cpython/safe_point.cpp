#include "cpython/safe_point.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "cpython/gil.h"
#include "platform/own_thread.h"
#include "sampler/paused_thread.h"

#if PROFLENS_MONITORING
// Unlike Py_AddPendingCall, any thread runs these.
extern "C" __attribute__((visibility("default"))) int _PyEval_AddPendingCall(PyInterpreterState*,
                                                                             int (*)(void*), void*, int);
#endif

namespace proflens {
namespace {

std::atomic<void (*)()> callback;
// One in each queue is enough, and leaves the few places there to the program.
std::atomic<bool> queued_for_main{false};
[[maybe_unused]] std::atomic<bool> queued_for_any{false};

int on_pending_call(void* queued) {
  *static_cast<std::atomic<bool>*>(queued) = false;
  callback.load()();
  return 0;
}

void queue_for_main() {
  if (!queued_for_main.exchange(true) && Py_AddPendingCall(on_pending_call, &queued_for_main) != 0)
    queued_for_main = false;
}

#if PROFLENS_MONITORING
void queue_for_any(PyInterpreterState* interpreter) {
  if (!queued_for_any.exchange(true) &&
      _PyEval_AddPendingCall(interpreter, on_pending_call, &queued_for_any, 0) != 0)
    queued_for_any = false;
}
#else
PROFLENS_THREAD_LOCAL Py_tracefunc displaced;  // the program's own, such as a debugger's

int on_trace_event(PyObject* tracer, PyFrameObject* frame, int event, PyObject* argument) {
  PyThreadState* thread = this_python_thread();
  Py_tracefunc next = std::exchange(displaced, nullptr);
  if (thread->c_tracefunc == on_trace_event) thread->c_tracefunc = next;
  callback.load()();
  return next ? next(tracer, frame, event, argument) : 0;
}

// For a thread that had no trace function. Its `displaced` may be one that the program has since removed.
int on_sole_trace_event(PyObject*, PyFrameObject*, int, PyObject*) {
  PyThreadState* thread = this_python_thread();
  if (thread->c_tracefunc == on_sole_trace_event) thread->c_tracefunc = nullptr;
  callback.load()();
  return 0;
}

void trace_once(PyThreadState& thread, Py_tracefunc function) {
  thread.c_tracefunc = function;
  thread.cframe->use_tracing = 255;
}
#endif

int helpers = 0;  // guarded by the GIL

struct Helper {
  const std::function<void()>& work;
  int64_t time = 0;
};

void* help(void* argument) {
  auto& helper = *static_cast<Helper*>(argument);
  locals.untracked = locals.muted = locals.looking = 1;
  pthread_setname_np(pthread_self(), "proflens-look");
  unblock_faults();
  // PyGILState_Ensure would end the process if there were no memory for this.
  PyThreadState* thread = PyThreadState_New(PyInterpreterState_Main());
  if (!thread) return nullptr;
  helper_system_id = this_system_id();
  PyEval_RestoreThread(thread);
  PyThreadState_EnterTracing(thread);  // sys.monitoring would see this thread too
  {
    GilKeeper keeper;  // the work holds objects that other threads could otherwise drop or change
    helper.work();
  }
  PyThreadState_LeaveTracing(thread);
  PyThreadState_Clear(thread);
  PyThreadState_DeleteCurrent();
  helper_system_id = -1;
  helper.time = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  return nullptr;
}

}  // namespace

void request_safe_point(void (*on_safe_point)()) {
  callback = on_safe_point;
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread) return;
  if (this_system_id() == getpid()) return queue_for_main();
#if PROFLENS_MONITORING
  queue_for_any(thread->interp);
#else
  // Only the main thread runs pending calls, so another gets a trace function for one event.
  if (thread->c_tracefunc == on_trace_event || thread->c_tracefunc == on_sole_trace_event || thread->tracing)
    return;
  displaced = thread->c_tracefunc;
  trace_once(*thread, on_trace_event);
#endif
}

void request_safe_point_of(const std::vector<int>& threads, void (*on_safe_point)()) {
  callback = on_safe_point;
  PyInterpreterState* interpreter = PyInterpreterState_Main();
  if (!interpreter) return;
#if PROFLENS_MONITORING
  threads == std::vector{getpid()} ? queue_for_main() : queue_for_any(interpreter);
  interrupt_main_thread();
#else
  if (std::count(threads.begin(), threads.end(), getpid())) queue_for_main(), interrupt_main_thread();
  PythonPause pause(nullptr);
  PyThreadState* thread = pause.holds() ? PyInterpreterState_ThreadHead(interpreter) : nullptr;
  for (; thread; thread = PyThreadState_Next(thread)) {
    int id = thread->native_thread_id;
    bool is_wanted = id != getpid() && std::count(threads.begin(), threads.end(), id);
    // A state is listed before it has its `cframe`, and without the GIL.
    if (is_wanted && thread->cframe && !thread->c_tracefunc && !thread->tracing)
      trace_once(*thread, on_sole_trace_event);
  }
#endif
}

int64_t run_on_helper_thread(const std::function<void()>& work) {
  RecursionGuard recursion_guard;
  [[maybe_unused]] static int registered =
      pthread_atfork(nullptr, nullptr, [] { helpers = 0, paused_system_id = -1; });
  Helper helper{work};
  pthread_t id;
  paused_system_id = this_system_id();
  if (SignalsBlocked inherited; pthread_create(&id, nullptr, help, &helper) != 0)
    return paused_system_id = -1, 0;
  helpers += 1;
  PyThreadState* thread = PyEval_SaveThread();
  pthread_join(id, nullptr);
  PyEval_RestoreThread(thread);
  paused_system_id = -1;
  helpers -= 1;
  return helper.time;
}

void wait_for_helper_threads() {
  while (helpers) {
    PyThreadState* thread = PyEval_SaveThread();
    usleep(200);
    PyEval_RestoreThread(thread);
  }
}

}  // namespace proflens

#include "cpython/safe_point.h"

#include <pthread.h>
#include <unistd.h>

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

void (*callback)();
// One in each queue is enough, and leaves the few places there to the program.
std::atomic<bool> queued_for_main{false};
[[maybe_unused]] std::atomic<bool> queued_for_any{false};

int on_pending_call(void* queued) {
  *static_cast<std::atomic<bool>*>(queued) = false;
  callback();
  return 0;
}

#if !PROFLENS_MONITORING
int on_trace_event(PyObject*, PyFrameObject*, int, PyObject*) {
  PyThreadState* thread = this_python_thread();
  if (thread->c_tracefunc == on_trace_event) thread->c_tracefunc = nullptr;
  callback();
  return 0;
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
  helper_system_id = this_system_id();
  PyGILState_STATE state = PyGILState_Ensure();
  PyThreadState_EnterTracing(this_python_thread());  // sys.monitoring would see this thread too
  {
    GilKeeper keeper;  // the work holds objects that other threads could otherwise drop or change
    helper.work();
  }
  PyThreadState_LeaveTracing(this_python_thread());
  PyGILState_Release(state);
  helper_system_id = -1;
  helper.time = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  return nullptr;
}

}  // namespace

void request_safe_point(void (*on_safe_point)()) {
  callback = on_safe_point;
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread) return;
  if (this_system_id() == getpid()) {
    if (!queued_for_main.exchange(true) && Py_AddPendingCall(on_pending_call, &queued_for_main) != 0)
      queued_for_main = false;
    return;
  }
#if PROFLENS_MONITORING
  if (!queued_for_any.exchange(true) &&
      _PyEval_AddPendingCall(thread->interp, on_pending_call, &queued_for_any, 0) != 0) {
    queued_for_any = false;
  }
#else
  // Only the main thread runs pending calls, so another gets a trace function for one event.
  if (thread->c_tracefunc || thread->tracing) return;
  thread->c_tracefunc = on_trace_event;
  thread->cframe->use_tracing = 255;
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

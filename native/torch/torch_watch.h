// One session's view of torch: module calls, backward passes, and the lines and ranges around them.
// What is rare or needs torch's API is asked of a listener; _native.pyi describes its methods.
#pragma once

#include "cpython/session.h"
#include "profile/module_tree.h"

namespace proflens {

// A listener's answer when a root module or a backward pass begins.
enum Treatment : long { kIgnore = 0, kMeasure = 1, kDetailed = 2 };

class TorchWatch final : public Observer, public std::enable_shared_from_this<TorchWatch> {
 public:
  TorchWatch(PyObject* session_object, Session& session, PyObject* listener);

  bool active() const { return listener_ && session_.is_running(); }
  bool attentive() const { return active() && !locals.muted; }
  void stop();
  std::shared_ptr<ModuleThreadState> thread_state() {
    return tree.thread_state(session_.tracer(PyThreadState_Get()));
  }
  Recording& recording() { return *session_.recording; }

  void line_ran(ThreadTracer& tracer, uint32_t line, Ticks time) override {
    tree.line_ran(tracer, line, time);
  }
  void range_changed(uint64_t range, uint32_t node, bool opens) override;
  void announce_move(ModuleThreadState& own);

  // Runs `work`, which returns a Ref, as the profiler's own: unrecorded, and out of torch.compile's sight.
  // Returns its value if that is an int, else `otherwise`.
  template <typename Work>
  long run_untracked(ModuleThreadState& own, long otherwise, Work work) {
    if (!listener_) return otherwise;
    ModuleTree::OwnWork own_work(own);
    CallingOut calling_out;
    Ref compiler(pause_compiler());
    Ref result = work();
    if (!result) keep_failure();
    resume_compiler(compiler);
    return result && PyLong_Check(result) ? PyLong_AsLong(result) : otherwise;
  }

  template <typename... Arguments>
  Ref call_listener(const char* method, const char* format, Arguments... arguments) {
    return listener_ ? call_method(listener_, method, format, arguments...) : Ref::borrow(Py_None);
  }

  template <typename... Arguments>
  long ask(ModuleThreadState& own, long otherwise, const char* method, const char* format,
           Arguments... arguments) {
    return run_untracked(own, otherwise, [&] { return call_listener(method, format, arguments...); });
  }

  void keep_failure();  // takes the pending exception
  static PyObject* pause_compiler();
  static void resume_compiler(PyObject* paused);
  static PyObject* set_eval_frame;  // torch.compile's switch; null if unknown

  struct Callee {
    Ref module;  // weak, since addresses are reused
    uint32_t node = 0;
  };

  ModuleTree tree;
  std::map<std::pair<uint32_t, const void*>, Callee> callees;  // by calling node
  std::shared_ptr<OperatorProfile> operators;
  bool times_gpu = false;
  bool announces_next_fetch = false;
  bool follows_steps = false, awaits_loop = false;  // see step_events.h
  Ref engine;                                       // autograd's
  Ref failure;
  int64_t forgotten_operations = 0;

 private:
  Ref session_object_, listener_;
  Session& session_;
};

// The watches that follow modules, oldest first.
std::vector<std::shared_ptr<TorchWatch>>& module_watches();

// module_calls.cpp: takes over, or gives back, the calls of Module.__call__ and Module._call_impl.
void hook_module_calls(PyObject* outer, PyObject* inner);
void unhook_module_calls();

inline void set_entry(PyFunctionObject* function, vectorcallfunc entry) {
#if PY_VERSION_HEX >= 0x030C0000
  PyFunction_SetVectorcall(function, entry);
#else
  function->vectorcall = entry;
#endif
}

// backward_pass.cpp: a stand-in for the function that starts autograd's engine.
PyObject* wrap_backward(PyObject* function);

}  // namespace proflens

// Tells the step clocks of the calls that every training loop makes into torch. None of it depends on
// whether modules are being timed, and a pass runs no Python code.
#pragma once

#include "cpython/session.h"
#include "steps/step_clock.h"

namespace proflens {

class TorchWatch;

// It lives around every call of a module. Only a thread's outermost module counts.
class ForwardScope {
 public:
  explicit ForwardScope(PyObject* module) {
    if (!depth_++) begin(module);
  }
  ~ForwardScope() {
    if (!--depth_) end();
  }
  ForwardScope(const ForwardScope&) = delete;

 private:
  void begin(PyObject* module);
  void end();

  static PROFLENS_THREAD_LOCAL int depth_;
  ForwardPass pass_{};
};

// No scope, since the end calls Python: at exit that unwinds a daemon thread, which aborts in a destructor.
void backward_begins();
void backward_ends();

bool grad_is_enabled();  // on this thread

void optimizer_begins();
void optimizer_ends(PyObject* optimizer);

// These take the functions over for good.
void hook_loader_start(PyFunctionObject* start);
void hook_fetch(PyFunctionObject* next);
void hook_compiler(PyFunctionObject* compile);
// For compiling that does not go through that function.
void set_compiling(TorchWatch& watch, bool compiling);

}  // namespace proflens

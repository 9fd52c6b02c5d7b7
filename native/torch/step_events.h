// Tells the step clocks of the calls that every training loop makes into torch. None of it depends on
// whether modules are being timed, and a pass runs no Python code.
#pragma once

#include "cpython/session.h"
#include "steps/step_clock.h"

namespace proflens {

class TorchWatch;

// Each lives around every such call. Only a thread's outermost module counts.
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

struct BackwardScope {
  BackwardScope();
  ~BackwardScope();
  BackwardScope(const BackwardScope&) = delete;
};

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

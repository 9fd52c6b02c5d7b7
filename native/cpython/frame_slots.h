// Reads the running frames in place. `frame.f_locals` would not do: before 3.13 it copies the variables
// into a dict that keeps their values alive.
#pragma once

#include "cpython/interpreter.h"
#include "memory/allocation_info.h"

namespace proflens {

// A frame of the calling thread. It is valid while that frame runs.
class RunningFrame {
 public:
  static RunningFrame innermost(const PyThreadState* thread) { return RunningFrame(running_frame(thread)); }
  static RunningFrame at(const PyThreadState* thread, const void* address);
  explicit operator bool() const { return address_; }
  const void* address() const { return address_; }
  RunningFrame caller() const;

  PyCodeObject* code() const;
  PyObject* globals() const;
  int offset() const;  // in bytes
  int line() const { return PyCode_Addr2Line(code(), offset()); }

  // A new list of (name, value, hold), without numbers and None. The hold is 1 where the variable is
  // one of the value's counted references, 0 where it borrows one, and -1 where a cell is between them.
  PyObject* variables() const;
  PyObject* variable(PyObject* name) const;  // borrowed, or null

 private:
  explicit RunningFrame(const void* address);

  const void* address_;
};

const PyFunctionObject* function_run_by(const void* frame);  // or null
Instruction instruction_of(const void* frame);
SourceSpan span_of(Instruction at);

}  // namespace proflens

// Reads the running frames in place. `frame.f_locals` would not do: before 3.13 it copies the variables
// into a dict that keeps their values alive.
#pragma once

#include "cpython/interpreter.h"
#include "memory/allocation_info.h"

namespace proflens {

struct Slot {
  PyObject* value;
  // 1 where the variable is one of the value's counted references, 0 where it borrows one, and -1 where a
  // cell is between them.
  int hold;
};

// A frame of the calling thread, or of one that waits for it. It is valid while that frame runs.
class RunningFrame {
 public:
  explicit RunningFrame(const void* address);
  static RunningFrame innermost(const PyThreadState* thread) { return RunningFrame(running_frame(thread)); }
  static RunningFrame at(const PyThreadState* thread, const void* address);
  explicit operator bool() const { return address_; }
  const void* address() const { return address_; }
  RunningFrame caller() const;

  PyCodeObject* code() const;
  PyObject* globals() const;
  int offset() const;  // in bytes
  int line() const { return PyCode_Addr2Line(code(), offset()); }

  // Calls visit(name, slot) for each bound variable. Other threads can change cells and the names of a module
  // or class, so `with_shared` needs a PythonPause.
  template <typename Visit>
  void each_variable(bool with_shared, Visit visit) const {
    if (code()->co_flags & CO_OPTIMIZED) {
      for (int index = 0; index < code()->co_nlocalsplus; ++index) {
        Slot found = slot(index, with_shared);
        if (found.value) visit(PyTuple_GET_ITEM(code()->co_localsplusnames, index), found);
      }
    } else if (PyObject* names = with_shared ? names_in_dict() : nullptr) {
      PyObject *name, *value;
      for (Py_ssize_t position = 0; PyDict_Next(names, &position, &name, &value);) {
        if (PyUnicode_CheckExact(name)) visit(name, Slot{value, 1});
      }
    }
  }
  PyObject* variable(PyObject* name) const;  // borrowed, or null

  // These read no object, so they are safe at any time.
  uint64_t digest_of_variables() const;
  PyObject* stack_item(int position) const;  // from the bottom
  int64_t stack_number(int position) const;  // from 3.14, a small integer can lie there in place of an object

 private:
  Slot slot(int index, bool opens_cell) const;
  PyObject* names_in_dict() const;

  const void* address_;
};

const PyFunctionObject* function_run_by(const void* frame);  // or null
Instruction instruction_of(const void* frame);
SourceSpan span_of(Instruction at);

}  // namespace proflens

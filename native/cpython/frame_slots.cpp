#include "cpython/frame_slots.h"

#include <algorithm>

#define Py_BUILD_CORE
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#else
#include <internal/pycore_frame.h>
#endif
#pragma GCC diagnostic pop
#undef Py_BUILD_CORE

namespace proflens {
namespace {

constexpr int kCellOrFree = 0x40 | 0x80;  // of co_localspluskinds
// From 3.13 on, a warmed-up `Class()` puts a frame below `__init__` that has read-only code and no globals.
#if PY_MINOR_VERSION >= 13
constexpr int kShimCode = CO_NO_MONITORING_EVENTS;
#else
constexpr int kShimCode = 0;
#endif

const _PyInterpreterFrame* frame_at(const void* address) {
  return static_cast<const _PyInterpreterFrame*>(address);
}

struct Slot {
  PyObject* value;
  int hold;
};

#if PY_MINOR_VERSION >= 14
// The low bit marks a reference that is not counted; with the next one too, the rest is a number.
Slot read(_PyStackRef slot) {
  return {slot.bits & 2 ? nullptr : reinterpret_cast<PyObject*>(slot.bits & ~uintptr_t{1}), !(slot.bits & 1)};
}
#else
Slot read(PyObject* slot) { return {slot, 1}; }
#endif

Slot slot_of(const RunningFrame& frame, int index) {
  Slot slot = read(frame_at(frame.address())->localsplus[index]);
  bool in_cell = PyBytes_AS_STRING(frame.code()->co_localspluskinds)[index] & kCellOrFree;
  return in_cell && slot.value && PyCell_Check(slot.value) ? Slot{PyCell_GET(slot.value), -1} : slot;
}

// Where a module or a class keeps its variables.
PyObject* namespace_of(const RunningFrame& frame) {
  PyObject* names = frame_at(frame.address())->f_locals;
  return names && PyDict_Check(names) ? names : nullptr;
}

}  // namespace

// A frame with any later owner only marks where C code entered the interpreter.
RunningFrame::RunningFrame(const void* address) : address_(address) {
  while (address_ &&
         (frame_at(address_)->owner > FRAME_OWNED_BY_FRAME_OBJECT || code()->co_flags & kShimCode)) {
    address_ = frame_at(address_)->previous;
  }
}

RunningFrame RunningFrame::at(const PyThreadState* thread, const void* address) {
  RunningFrame frame = innermost(thread);
  while (frame && frame.address() != address) frame = frame.caller();
  return frame;
}

RunningFrame RunningFrame::caller() const { return RunningFrame(frame_at(address_)->previous); }

PyCodeObject* RunningFrame::code() const {
#if PY_MINOR_VERSION >= 13
  return reinterpret_cast<PyCodeObject*>(read(frame_at(address_)->f_executable).value);
#else
  return frame_at(address_)->f_code;
#endif
}

PyObject* RunningFrame::globals() const { return frame_at(address_)->f_globals; }

int RunningFrame::offset() const {
#if PY_MINOR_VERSION >= 13
  const void* instruction = frame_at(address_)->instr_ptr;
#else
  const void* instruction = frame_at(address_)->prev_instr;
#endif
  return std::max<int>(static_cast<const char*>(instruction) - code()->co_code_adaptive, 0);
}

PyObject* RunningFrame::variables() const {
  Ref found(PyList_New(0));
  auto add = [&](PyObject* name, Slot slot) {
    PyObject* value = slot.value;
    if (!found || !value || value == Py_None || PyLong_Check(value) || PyFloat_Check(value)) return;
    Ref row(Py_BuildValue("OOi", name, value, slot.hold));
    if (!row || PyList_Append(found, row) != 0) found = Ref();
  };
  if (code()->co_flags & CO_OPTIMIZED) {
    for (int index = 0; index < code()->co_nlocalsplus; ++index) {
      add(PyTuple_GET_ITEM(code()->co_localsplusnames, index), slot_of(*this, index));
    }
  } else if (PyObject* names = namespace_of(*this)) {
    PyObject *name, *value;
    for (Py_ssize_t position = 0; PyDict_Next(names, &position, &name, &value);) {
      if (PyUnicode_CheckExact(name)) add(name, {value, 1});
    }
  }
  return found.release();
}

PyObject* RunningFrame::variable(PyObject* name) const {
  if (!(code()->co_flags & CO_OPTIMIZED)) {
    return namespace_of(*this) ? PyDict_GetItem(namespace_of(*this), name) : nullptr;
  }
  for (int index = 0; index < code()->co_nlocalsplus; ++index) {
    if (PyTuple_GET_ITEM(code()->co_localsplusnames, index) == name) return slot_of(*this, index).value;
  }
  return nullptr;
}

const PyFunctionObject* function_run_by(const void* frame) {
#if PY_MINOR_VERSION >= 12
  PyObject* function = read(frame_at(frame)->f_funcobj).value;
#else
  auto* function = reinterpret_cast<PyObject*>(frame_at(frame)->f_func);
#endif
  return function && PyFunction_Check(function) ? reinterpret_cast<PyFunctionObject*>(function) : nullptr;
}

Instruction instruction_of(const void* address) {
  PyThreadState* thread = PyGILState_GetThisThreadState();
  if (!thread) return {};
  RunningFrame frame = RunningFrame::at(thread, address);
  return frame ? Instruction{frame.code(), frame.offset()} : Instruction{};
}

// This only decodes a table that never changes, so it needs no GIL.
SourceSpan span_of(Instruction at) {
  SourceSpan span;
  PyCode_Addr2Location(static_cast<PyCodeObject*>(const_cast<void*>(at.code)), at.offset, &span.line,
                       &span.column, &span.end_line, &span.end_column);
  return span;
}

}  // namespace proflens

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

#if PY_MINOR_VERSION >= 14
// The low bit marks a reference that is not counted; with the next one too, the rest is a number.
Slot read(_PyStackRef slot) {
  return {slot.bits & 2 ? nullptr : reinterpret_cast<PyObject*>(slot.bits & ~uintptr_t{1}), !(slot.bits & 1)};
}
#else
Slot read(PyObject* slot) { return {slot, 1}; }
#endif

template <typename Word>
uintptr_t bits_of(const Word& slot) {
  return *reinterpret_cast<const uintptr_t*>(&slot);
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

Slot RunningFrame::slot(int index, bool opens_cell) const {
  Slot found = read(frame_at(address_)->localsplus[index]);
  bool in_cell = PyBytes_AS_STRING(code()->co_localspluskinds)[index] & kCellOrFree;
  if (!in_cell || !found.value || !PyCell_Check(found.value)) return found;
  return {opens_cell ? PyCell_GET(found.value) : nullptr, -1};
}

PyObject* RunningFrame::names_in_dict() const {
  PyObject* names = frame_at(address_)->f_locals;
  return names && PyDict_Check(names) ? names : nullptr;
}

PyObject* RunningFrame::variable(PyObject* name) const {
  if (!(code()->co_flags & CO_OPTIMIZED))
    return names_in_dict() ? PyDict_GetItem(names_in_dict(), name) : nullptr;
  for (int index = 0; index < code()->co_nlocalsplus; ++index) {
    if (PyTuple_GET_ITEM(code()->co_localsplusnames, index) == name) return slot(index, true).value;
  }
  return nullptr;
}

uint64_t RunningFrame::digest_of_variables() const {
  uint64_t digest = 0;
  for (int index = 0; index < code()->co_nlocalsplus; ++index)
    digest = (digest ^ bits_of(frame_at(address_)->localsplus[index])) * 0x9e3779b97f4a7c15u;
  return digest;
}

PyObject* RunningFrame::stack_item(int position) const {
  return read(frame_at(address_)->localsplus[code()->co_nlocalsplus + position]).value;
}

int64_t RunningFrame::stack_number(int position) const {
  return intptr_t(bits_of(frame_at(address_)->localsplus[code()->co_nlocalsplus + position])) >> 2;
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

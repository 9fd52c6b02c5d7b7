#include "cpython/interpreter_addresses.h"

#include "cpython/internals.h"

namespace proflens {
namespace {

#define PROFLENS_SYMBOL(name) std::pair<const char*, const void*>(#name, &name)

// All that the readers compare addresses with.
const std::pair<const char*, const void*> kStatics[] = {
    PROFLENS_SYMBOL(_Py_NoneStruct), PROFLENS_SYMBOL(_Py_TrueStruct), PROFLENS_SYMBOL(PyAsyncGen_Type),
    PROFLENS_SYMBOL(PyBytes_Type),   PROFLENS_SYMBOL(PyCode_Type),    PROFLENS_SYMBOL(PyCoro_Type),
    PROFLENS_SYMBOL(PyDict_Type),    PROFLENS_SYMBOL(PyGen_Type),     PROFLENS_SYMBOL(PyFunction_Type),
    PROFLENS_SYMBOL(PyList_Type),    PROFLENS_SYMBOL(PyModule_Type),  PROFLENS_SYMBOL(PySet_Type),
    PROFLENS_SYMBOL(PyTuple_Type),   PROFLENS_SYMBOL(PyUnicode_Type), PROFLENS_SYMBOL(_PyAsyncGenASend_Type),
};

// From 3.13 on an interpreter says where its fields are, since a bug-fix release may move them.
bool find_fields(const ProcessMemory& memory, uintptr_t runtime, InterpreterAddresses& at) {
#if PY_MINOR_VERSION >= 13
  _Py_DebugOffsets offsets;
  const _Py_DebugOffsets& ours = _PyRuntime.debug_offsets;
  if (!memory.read(runtime, offsets) || offsets.free_threaded != kFreeThreaded) return false;
  if (offsets.pyobject.size != ours.pyobject.size ||
      offsets.thread_state.native_thread_id != ours.thread_state.native_thread_id ||
      offsets.thread_state.datastack_chunk != ours.thread_state.datastack_chunk ||
      offsets.interpreter_frame.size != ours.interpreter_frame.size ||
      offsets.code_object.co_code_adaptive != ours.code_object.co_code_adaptive)
    return false;
  at.interpreter = memory.word(runtime + offsets.runtime_state.interpreters_head + 8);  // `main` follows it
  at.gil = memory.word(at.interpreter + offsets.interpreter_state.ceval_gil);
  at.first_thread = at.interpreter + offsets.interpreter_state.threads_head;
  at.collecting = at.interpreter + offsets.interpreter_state.gc + offsets.gc.collecting;
  at.modules = memory.word(at.interpreter + offsets.interpreter_state.imports_modules);
#ifdef Py_GIL_DISABLED
  if (offsets.interpreter_frame.tlbc_index != ours.interpreter_frame.tlbc_index ||
      offsets.code_object.co_tlbc != ours.code_object.co_tlbc)
    return false;
  if (offsets.interpreter_state.size == ours.interpreter_state.size)
    at.world_stopper = PROFLENS_FIELD(at.interpreter, PyInterpreterState, stoptheworld.requester);
#endif
  return true;
#else
  at.interpreter = memory.word(PROFLENS_FIELD(runtime, _PyRuntimeState, interpreters.main));
  at.first_thread = PROFLENS_FIELD(at.interpreter, PyInterpreterState, threads.head);
  at.collecting = PROFLENS_FIELD(at.interpreter, PyInterpreterState, gc.collecting);
#if PY_MINOR_VERSION == 12
  at.gil = memory.word(PROFLENS_FIELD(at.interpreter, PyInterpreterState, ceval.gil));
  at.modules = memory.word(PROFLENS_FIELD(at.interpreter, PyInterpreterState, imports.modules));
#else
  at.gil = PROFLENS_FIELD(runtime, _PyRuntimeState, ceval.gil);
  at.modules = memory.word(PROFLENS_FIELD(at.interpreter, PyInterpreterState, modules));
#endif
  return memory.word(PROFLENS_FIELD(at.interpreter, PyInterpreterState, runtime)) == runtime;
#endif
}

}  // namespace

const InterpreterAddresses& InterpreterAddresses::own() {
  static const InterpreterAddresses& addresses = *[] {
    auto* found = new InterpreterAddresses;
    find_fields(ProcessMemory::trusted(), uintptr_t(&_PyRuntime), *found);
    return found;
  }();
  return addresses;
}

std::optional<InterpreterAddresses> InterpreterAddresses::of(
    const ProcessMemory& memory, const std::function<uintptr_t(const char*)>& find) {
  InterpreterAddresses at;
  for (auto [name, own] : kStatics) at.statics_[uintptr_t(own)] = find(name);
  if (!find_fields(memory, find("_PyRuntime"), at) || !at.gil) return {};
  bool has_modules = memory.word(PROFLENS_FIELD(at.modules, PyObject, ob_type)) == at(&PyDict_Type);
  return at.modules && has_modules ? std::optional(std::move(at)) : std::nullopt;
}

}  // namespace proflens

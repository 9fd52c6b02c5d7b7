#include "cpython/code_info.h"

#if !PROFLENS_MONITORING
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

namespace proflens {

Py_ssize_t code_extra_index = -1;
CodeInfo* all_code_infos = nullptr;

namespace {

void forget(void* extra) {
  auto* info = static_cast<CodeInfo*>(extra);
  if (!info) return;
  (info->previous ? info->previous->next : all_code_infos) = info->next;
  if (info->next) info->next->previous = info->previous;
  delete info;
}

}  // namespace

bool reserve_code_extra() {
  if (code_extra_index < 0) code_extra_index = PyUnstable_Eval_RequestCodeExtraIndex(forget);
  return code_extra_index >= 0;
}

CodeInfo& add_code_info(PyCodeObject* code) {
  PythonStateGuard python_state;
  auto* info = new CodeInfo(code);
  if (PyUnstable_Code_SetExtra(reinterpret_cast<PyObject*>(code), code_extra_index, info) != 0) {
    static CodeInfo* unattached = nullptr;  // out of memory: good for this one event
    delete std::exchange(unattached, info);
    return *info;
  }
  info->next = all_code_infos;
  if (info->next) info->next->previous = info;
  return *(all_code_infos = info);
}

}  // namespace proflens

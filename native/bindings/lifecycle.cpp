#include "bindings/lifecycle.h"

#include <link.h>

#include "hooks/endings.h"
#include "log/log_file.h"

namespace proflens {
namespace {

PyObject *exit_callback = nullptr, *log_error_callback = nullptr;
uintptr_t interpreter_start = 0, interpreter_end = 0;

void find_interpreter_code() {
  auto visit = [](dl_phdr_info* object, size_t, void*) -> int {
    auto known = reinterpret_cast<uintptr_t>(PyLong_Type.tp_repr);  // not a symbol, so never a stub
    for (int i = 0; i < object->dlpi_phnum; ++i) {
      const auto& segment = object->dlpi_phdr[i];
      if (segment.p_type != PT_LOAD || !(segment.p_flags & PF_X)) continue;
      uintptr_t start = object->dlpi_addr + segment.p_vaddr;
      interpreter_start = interpreter_end ? interpreter_start : start;
      interpreter_end = start + segment.p_memsz;
    }
    if (known >= interpreter_start && known < interpreter_end) return true;
    interpreter_start = interpreter_end = 0;
    return false;
  };
  dl_iterate_phdr(visit, nullptr);
}

// Only `os._exit` calls from the interpreter with the GIL. Any other caller may be a signal handler.
void before_exit(int status, const void* caller) {
  auto address = reinterpret_cast<uintptr_t>(caller);
  if (address <= interpreter_start || address > interpreter_end) return;
  if (!Py_IsInitialized() || !PyGILState_GetThisThreadState() || !PyGILState_Check()) return;
  ++locals.muted, ++locals.untracked;
  Ref ignored(PyObject_CallFunction(exit_callback, "i", status));
}

int report_log_error(void*) {
  ++locals.muted, ++locals.untracked;
  Ref result(PyObject_CallNoArgs(log_error_callback));
  --locals.muted, --locals.untracked;
  return result ? 0 : -1;  // a KeyboardInterrupt that arrived meanwhile is the program's
}

}  // namespace

PyObject* watch_endings(PyObject*, PyObject* arguments) {
  PyObject *at_exit, *at_log_error, *kills;
  int signals;
  if (!PyArg_ParseTuple(arguments, "OOUp", &at_exit, &at_log_error, &kills, &signals)) return nullptr;
  RecursionGuard recursion_guard;
  Py_XSETREF(exit_callback, Py_NewRef(at_exit));
  Py_XSETREF(log_error_callback, Py_NewRef(at_log_error));
  if (!interpreter_end) find_interpreter_code();
  if (!LogFile::on_error) LogFile::on_error = [] { Py_AddPendingCall(report_log_error, nullptr); };
  note_kills_at(file_system_text_of(kills));
  hook_exits(before_exit);
  if (signals) hook_fatal_signals();
  Py_RETURN_NONE;
}

PyObject* checkpoint_soon(PyObject*, PyObject*) { return LogFile::checkpoint_soon(), Py_NewRef(Py_None); }

}  // namespace proflens

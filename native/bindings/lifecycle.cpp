#include "bindings/lifecycle.h"

#include <link.h>

#include "cpython/free_threading.h"
#include "cpython/gil.h"
#include "hooks/children.h"
#include "hooks/endings.h"
#include "hooks/single_thread.h"
#include "log/log_thread.h"
#include "platform/patcher.h"

namespace proflens {
namespace {

PyObject *exit_callback = nullptr, *job_over_callback = nullptr, *file_callback = nullptr;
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

bool is_in_interpreter(const void* code) {
  auto address = reinterpret_cast<uintptr_t>(code);
  return address > interpreter_start && address <= interpreter_end;
}

bool holds_gil() { return Py_IsInitialized() && PyGILState_GetThisThreadState() && PyGILState_Check(); }

void patch_under_gil() {
  PyThreadState* thread = holds_gil() ? this_python_thread() : nullptr;
  if (!thread || thread->interp != PyInterpreterState_Main()) return;
  RecorderLock lock;
  patch_new_libraries();
}

// Only `os._exit` calls from the interpreter with the GIL. Any other caller may be a signal handler.
void before_exit(int status, const void* caller) {
  if (!is_in_interpreter(caller) || !holds_gil()) return;
  ++locals.muted, ++locals.untracked;
  Ref ignored(PyObject_CallFunction(exit_callback, "i", status));
}

int call_back(void* callback) {
  ++locals.muted, ++locals.untracked;
  Ref result(PyObject_CallNoArgs(*static_cast<PyObject**>(callback)));
  --locals.muted, --locals.untracked;
  return result ? 0 : -1;  // a KeyboardInterrupt that arrived meanwhile is the program's
}

}  // namespace

PyObject* watch_endings(PyObject*, PyObject* arguments) {
  PyObject *at_exit, *at_job_over, *kills, *starts;
  if (!PyArg_ParseTuple(arguments, "OOUU", &at_exit, &at_job_over, &kills, &starts)) return nullptr;
  RecursionGuard recursion_guard;
  RecorderLock lock;
  if (exit_callback != at_exit) Py_XSETREF(exit_callback, Py_NewRef(at_exit));
  if (job_over_callback != at_job_over) Py_XSETREF(job_over_callback, Py_NewRef(at_job_over));
  if (!interpreter_end) find_interpreter_code();
  if (!LogFile::on_job_over)
    LogFile::on_job_over = [] { call_on_main_thread(call_back, &job_over_callback); };
  watch_children(file_system_text_of(kills), file_system_text_of(starts));
  hook_single_thread_calls({is_in_interpreter, patch_under_gil});
  hook_exits(before_exit);
  hook_fatal_signals();
  Py_RETURN_NONE;
}

PyObject* when_file_changes(PyObject*, PyObject* arguments) {
  PyObject *path, *callback;
  int exists;
  if (!PyArg_ParseTuple(arguments, "UpO", &path, &exists, &callback)) return nullptr;
  RecorderLock lock;
  Py_XSETREF(file_callback, Py_NewRef(callback));
  log_thread.watch_file(
      {file_system_text_of(path), bool(exists), [] { call_on_main_thread(call_back, &file_callback); }});
  Py_RETURN_NONE;
}

PyObject* checkpoint_soon(PyObject*, PyObject*) { return log_thread.hurry(), Py_NewRef(Py_None); }

}  // namespace proflens

#include "torch/torch_watch.h"

namespace proflens {

PyObject* TorchWatch::set_eval_frame = nullptr;

std::vector<std::shared_ptr<TorchWatch>>& module_watches() {
  static auto& watches = *new std::vector<std::shared_ptr<TorchWatch>>;
  return watches;
}

TorchWatch::TorchWatch(PyObject* session_object, Session& session, PyObject* listener)
    : tree(*session.recording),
      session_object_(Ref::borrow(session_object)),
      listener_(Ref::borrow(listener)),
      session_(session) {
  tree.only_inside_lines = session.measures.only_chosen;
  recording().observer = this;
}

void TorchWatch::stop() {
  if (!listener_) return;  // the session may be gone by now
  if (recording().observer == this) recording().observer = nullptr;
  if (operators) operators->stop();
  auto& watches = module_watches();
  watches.erase(std::remove(watches.begin(), watches.end(), shared_from_this()), watches.end());
  if (watches.empty()) unhook_module_calls();
  callees.clear();
  listener_ = Ref();
}

void TorchWatch::range_changed(uint64_t range, uint32_t node, bool opens) {
  if (!times_gpu || !active()) return;
  ask(*thread_state(), 0, "range_changed", "KIi", static_cast<unsigned long long>(range), node, int(opens));
}

void TorchWatch::announce_move(ModuleThreadState& own) {
  if (!times_gpu) return;
  const ModuleThreadState& thread_state = own.acting();
  long node = thread_state.cursor.idle() ? -1 : long(thread_state.cursor.node);
  ask(own, 0, "moved", "Kl", static_cast<unsigned long long>(thread_state.serial), node);
}

void TorchWatch::keep_failure() {
  Ref error = take_own_exception();
  if (error && !failure) failure = Ref(PyType_GetName(Py_TYPE(error.get())));  // a message may hold data
  PyErr_Clear();
}

PyObject* TorchWatch::pause_compiler() {
  PyObject* paused = set_eval_frame ? PyObject_CallOneArg(set_eval_frame, Py_None) : nullptr;
  if (!paused) PyErr_Clear();
  return paused;
}

void TorchWatch::resume_compiler(PyObject* paused) {
  if (!paused || paused == Py_None) return;
  PythonStateGuard python_state;
  Ref(PyObject_CallOneArg(set_eval_frame, paused));
}

}  // namespace proflens

#include "cpython/session.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "cpython/engine.h"
#include "cpython/frame_slots.h"
#include "cpython/python_heap.h"
#include "hooks/allocators.h"
#include "log/log_thread.h"

namespace proflens {

Session* Session::running[kMaxRecordings];
int Session::running_count = 0;
int CallingOut::in_progress = 0;
PROFLENS_THREAD_LOCAL int CallingOut::on_this_thread = 0;

namespace {

// dataclasses, namedtuple and attrs compile a method from text, and then name only its function.
Text name_of_generated(PyCodeObject* code, const void* frame) {
  const PyFunctionObject* function = function_run_by(frame);
  Text own = text_of(code->co_name), name = text_of(code->co_qualname);
  if (function && function->func_code == reinterpret_cast<PyObject*>(code)) {
    // A decorator's wrappers share their code, and each bears the name of what it wraps.
    bool wraps = function->func_dict && PyDict_GetItemString(function->func_dict, "__wrapped__");
    if (!wraps) name = text_of(function->func_qualname);
  }
  return starts_with(name, "__create_fn__.") ? own : name;
}

// Work that the program would not have done, timed rather than estimated.
class Detour {
 public:
  explicit Detour(Recording& recording) : recording_(recording) {}
  ~Detour() { recording_.tracer().add_overhead(now() - start_); }

 private:
  Recording& recording_;
  Ticks start_ = now();
  PythonStateGuard python_state_;
};

bool is_named(PyObject* string, const char* name) {
  return PyUnicode_CompareWithASCIIString(string, name) == 0;
}

void update_python_heap() {
  bool wanted = false;
  Session::each([&](Session& session) {
    // The hooks also patch a library as soon as it has been loaded.
    wanted |= session.recording->tracker || session.recording->native_calls().wants_any(kWrappedOnRequest);
  });
  wanted ? hook_python_heap() : unhook_python_heap();
  update_heap_hooks();
}

}  // namespace

Session::Session(std::unique_ptr<Recording> new_recording, Measures measures, Rules rules)
    : recording(std::move(new_recording)),
      measures(measures),
      slot_(recording->slot()),
      epoch_(recording->epoch()),
      selection_(std::move(rules), *recording),
      range_labels_(PyDict_New()) {}

bool Session::start() {
  running[running_count++] = this;
  update_sole();
  update_python_heap();
  if (update_engine()) return true;
  PythonStateGuard keeping_the_error;
  stop();
  return false;
}

void Session::wrap(unsigned families) {
  NativeCalls& calls = recording->native_calls();
  bool hooked = calls.wants_any(kWrappedOnRequest);
  calls.want(families);
  if (is_running() && hooked != calls.wants_any(kWrappedOnRequest)) update_python_heap();
  update_heap_hooks();
}

bool Session::is_running() const { return std::count(running, running + running_count, this); }

void Session::stop() {
  if (!is_running()) return;
  PythonStateGuard python_state;
  running_count = std::remove(running, running + running_count, this) - running;
  update_sole();
  recording->stop();
  update_engine();
  update_python_heap();
}

void Session::forget_all_after_fork() {
  running_count = 0;
  update_sole();
  CallingOut::in_progress = CallingOut::on_this_thread;
  collector.reset_after_fork();
  update_heap_hooks();
  log_thread.forget_all_after_fork();
}

CodeUse& Session::stale_use_of(CodeInfo& info) {
  if (!info.uses.has(slot_)) info.uses.resize(slot_ + 1);
  CodeUse& use = info.uses[slot_];
  if (use.epoch != epoch_) use = {epoch_};
  return use;
}

void Session::choose(PyCodeObject* code, Choice choice) {
  CodeInfo& info = info_of(code);
  CodeUse& use = stale_use_of(info);
  if (use.choice == Choice::kExcluded) return;
  use = {epoch_, 0, nullptr, choice};
  // Otherwise its first call classifies it, by its module too.
  if (measures.only_chosen) classify(info, nullptr);
}

bool Session::measures_lines_of(const CodeInfo& info) const {
  if (!info.uses.has(slot_) || info.uses[slot_].epoch != epoch_) return false;
  const CodeUse& use = info.uses[slot_];
  return use.function || (measures.only_chosen && use.in_tree);
}

CodeUse& Session::classify(CodeInfo& info, PyObject* globals) {
  CodeUse& use = stale_use_of(info);
  use.classified = true;
  if (use.choice == Choice::kExcluded || (measures.only_chosen && use.choice == Choice::kByRules)) return use;

  Detour detour(*recording);
  PyCodeObject* code = info.code;
  Origin origin = selection_.origin_of(code, globals);
  if (use.choice == Choice::kIncluded && origin != Origin::kExcluded) origin = Origin::kUser;
  use.library = origin == Origin::kLibrary;
  // An import is one node, and the rest of its machinery none.
  bool imports = use.library && starts_with(selection_.path_of(code), "<frozen importlib._bootstrap");
  use.is_import = imports && is_named(code->co_name, "_find_and_load");
  use.in_tree = imports ? use.is_import : use.library || origin == Origin::kUser;
  if (origin == Origin::kUser && measures.lines) use.function = &function_of(use, code);
  if (measures_lines_of(info)) watch_code(info);
  return use;
}

Function& Session::function_of(CodeUse& use, PyCodeObject* code) {
  int first = code->co_firstlineno, last = first;
  each_line_range(code, [&](int, int, int line) { last = std::max(last, line); });
  Text name = text_of(code->co_qualname);
  use.label = recording->label(CallKind::kFunction, name, selection_.path_of(code), first, false);
  bool is_def = code->co_flags & CO_OPTIMIZED && name.back() != '>';
  return recording->function(use.label, selection_.source_of(code), first, last, is_def);
}

uint32_t Session::label_of(CodeUse& use, PyCodeObject* code, const void* frame) {
  if (recording->nodes_are_full()) return recording->label_past_cap();
  Detour detour(*recording);
  Text path = selection_.path_of(code);
  bool generated = use.library && starts_with(path, "<") && !starts_with(path, "<frozen ");
  Text name = generated ? name_of_generated(code, frame) : text_of(code->co_qualname);
  // torch.compile's entry is one node, or its first compilation would fill the tree.
  bool compiles = use.library && name == "CatchErrorsWrapper.__call__";
  return use.label =
             recording->label(CallKind::kFunction, name, path, code->co_firstlineno, use.library, compiles);
}

uint32_t Session::label_of_import(PyObject* module_name) {
  if (recording->nodes_are_full()) return recording->label_past_cap();
  PythonStateGuard python_state;
  return recording->label(CallKind::kFunction, "import " + text_of(module_name), "", 0, false, true);
}

uint32_t Session::find_label_of_range(PyObject* name) {
  PyObject* known = PyDict_GetItemWithError(range_labels_, name);
  recent_range_ = Ref::borrow(known ? name : nullptr);
  if (known) return PyLong_AsLong(known);
  if (recording->nodes_are_full()) return recording->label_past_cap();
  PythonStateGuard python_state;
  uint32_t label = recording->label(CallKind::kRange, text_of(name), "", 0, false);
  if (Ref number{PyLong_FromLong(label)}) PyDict_SetItem(range_labels_, name, number);
  return label;
}

uint32_t Session::label_of_built_in(PyObject* callable, const PyMethodDef* definition) {
  if (uint32_t* known = built_in_labels_.find(uintptr_t(definition))) return *known;
  if (recording->nodes_are_full()) return recording->label_past_cap();
  Detour detour(*recording);
  Text owner;
  if (PyCFunction_Check(callable)) {
    auto* function = reinterpret_cast<PyCFunctionObject*>(callable);
    PyObject* self = function->m_self;
    owner = text_of(function->m_module);
    if (owner.empty() && self && !PyModule_Check(self)) {
      owner = (PyType_Check(self) ? reinterpret_cast<PyTypeObject*>(self) : Py_TYPE(self))->tp_name;
    }
  } else {
    owner = PyDescr_TYPE(callable)->tp_name;
  }
  Text name =
      owner.empty() || owner == "builtins" ? Text(definition->ml_name) : owner + "." + definition->ml_name;
  uint32_t label =
      starts_with(owner, "proflens.") ? 0 : recording->label(CallKind::kNative, name, "", 0, false);
  return built_in_labels_[uintptr_t(definition)] = label;
}

void Session::update_sole() { sole = running_count == 1 && !running[0]->polls ? running[0] : nullptr; }

void Session::update_polling() {
  polls = device_poller || (inspector && inspector->watching);
  update_sole();
}

void Session::poll() {
  Ticks start = now();
  if (inspector && inspector->watching) inspector->watch();
  if (device_poller) {
    CallingOut calling_out;
    Ref poller = Ref::borrow(device_poller);
    Ref ignored(PyObject_CallNoArgs(poller));
  }
  if (!recording->stopped()) recording->tracer().add_overhead(now() - start);
}

void Session::name_thread(ThreadTracer& tracer) {
  PythonStateGuard python_state;
  Text name;
  PyObject* threads = loaded_attribute("threading", "_active");
  Ref identity(PyLong_FromUnsignedLong(PyThread_get_thread_ident()));
  PyObject* thread =
      threads && identity && PyDict_Check(threads) ? PyDict_GetItem(threads, identity) : nullptr;
  if (Ref fields{thread ? PyObject_GenericGetDict(thread, nullptr) : nullptr}) {
    name = text_of(PyDict_GetItemString(fields, "_name"));
  }
  if (name.empty() && syscall(SYS_gettid) == getpid()) name = "MainThread";
  tracer.naming_tries = name.empty() ? tracer.naming_tries + 1 : kNamingTries;
  if (!name.empty()) recording->name_thread(tracer.root(), name);
}

}  // namespace proflens

#include "cpython/session.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "cpython/engine.h"
#include "cpython/frame_slots.h"
#include "cpython/large_objects.h"
#include "cpython/library_loads.h"
#include "cpython/object_sampler.h"
#include "cpython/python_heap.h"
#include "cpython/python_reader.h"
#include "hooks/allocators.h"
#include "hooks/gpu_runtime.h"
#include "hooks/wrappers.h"
#include "log/log_thread.h"
#include "profile/stack_profile.h"

namespace proflens {

Session* Session::running[kMaxRecordings];
UnderGil<int> Session::running_count = 0;
int CallingOut::in_progress = 0;
PROFLENS_THREAD_LOCAL int CallingOut::on_this_thread = 0;

namespace {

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

// A code object that the GIL keeps alive, in the terms of the selection. `frame` runs it or calls it.
class Asking {
 public:
  Asking(PyCodeObject* code, PyObject* globals, const void* frame, const void* function = nullptr)
      : code_(*reader_.objects().code(uintptr_t(code), false)),
        frame_{uintptr_t(frame), uintptr_t(code), 0, uintptr_t(globals), uintptr_t(function)} {}
  operator RunningCode() const { return {code_, frame_, reader_}; }
  const Code& code() const { return code_; }

 private:
  CollectorLock lock_;
  const PythonReader& reader_ = PythonReader::under_gil();
  Code code_;
  RawFrame frame_;
};

Text name_in_threading() {
  PythonStateGuard python_state;
  PyObject* threads = loaded_attribute("threading", "_active");
  Ref identity(PyLong_FromUnsignedLong(PyThread_get_thread_ident()));
  PyObject* thread =
      threads && identity && PyDict_Check(threads) ? PyDict_GetItem(threads, identity) : nullptr;
  Ref fields(thread ? PyObject_GenericGetDict(thread, nullptr) : nullptr);
  return fields ? text_of(PyDict_GetItemString(fields, "_name")) : Text();
}

// It borrows nothing that another thread could drop.
Text name_on_own_stack() {
  PythonReader& reader = PythonReader::of_this_process();
  PythonStack stack;
  CollectorLock lock;
  reader.read_own_stack(stack);
  return stack.frames.empty() ? Text() : reader.thread_started_by(stack.frames.front()).name;
}

void update_hooks() {
  bool samples = false;
  Session::each([&](Session& session) { samples |= session.recording->options.sampled; });
  if (!samples) sampler.stop();
  if (!Session::running_count) {
    CollectorLock lock;
    PythonReader::of_this_process().forget_codes();
  }
  stop_sampling_objects();
  if (collector.counts_cpu) kFreeThreaded ? hook_large_objects() : hook_arenas();
  collector.traces_small ? hook_python_heap() : unhook_python_heap();
  update_heap_hooks();
}

}  // namespace

Session::Session(std::unique_ptr<Recording> new_recording, Measures measures)
    : recording(std::move(new_recording)),
      measures(measures),
      slot_(recording->slot()),
      epoch_(recording->epoch()),
      range_labels_(PyDict_New()) {}

bool Session::start() {
  running[running_count++] = this;
  update_sole();
  watch_library_loads();
  update_hooks();
  if (recording->options.sampled) {
    hook_gpu_runtime();
    hook_signal_waits();
    sampler.start(PythonReader::of_this_process(), reinterpret_cast<uintptr_t>(PyLong_Type.tp_repr));
  }
  if (update_engine()) return true;
  PythonStateGuard keeping_the_error;
  stop();
  return false;
}

void Session::wrap(unsigned families) {
  recording->native_calls().want(families);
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
  update_hooks();
}

void Session::forget_all_after_fork() {
  running_count = 0;
  update_sole();
  CallingOut::in_progress = CallingOut::on_this_thread;
  ObjectLock::reset_after_fork();
  if (kFreeThreaded) forget_large_objects_after_fork();
  collector.reset_after_fork();
  stop_sampling_objects();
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
  // Only tracing needs the code's extra slot.
  if (kFreeThreaded) return recording->selection.choose(Asking(code, nullptr, nullptr).code(), choice);
  CodeInfo& info = info_of(code);
  CodeUse& use = stale_use_of(info);
  if (use.choice == Choice::kExcluded) return;
  use = {epoch_, 0, nullptr, choice};
  recording->selection.choose(Asking(code, nullptr, nullptr).code(), choice);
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
  {
    Asking asking(info.code, globals, running_frame(PyThreadState_Get()));
    use.origin = recording->selection.origin_of(asking, use.choice);
    if (use.origin == Origin::kUser && measures.lines) {
      use.function = &recording->selection.function_of(asking, true);
      use.label = use.function->label;
    }
  }
  use.is_import = use.origin == Origin::kImport;
  use.in_tree = use.origin != Origin::kHidden && use.origin != Origin::kRecorder;
  if (measures_lines_of(info)) watch_code(info);
  return use;
}

std::vector<UserFrame> Session::user_frames() const {
  std::vector<UserFrame> frames;
  if (StackProfile::Followed* own = recording->stacks ? recording->stacks->locate_own() : nullptr)
    own->stack.user_frames(frames);
  return frames;
}

uint32_t Session::label_of(CodeUse& use, PyCodeObject* code, const void* frame) {
  if (recording->nodes_are_full()) return recording->label_past_cap();
  Detour detour(*recording);
  const PyFunctionObject* function = function_run_by(frame);
  Asking asking(code, function ? function->func_globals : nullptr, frame, function);
  return use.label = recording->selection.label_of(asking, use.origin);
}

uint32_t Session::label_of_import(PyObject* module_name) {
  if (recording->nodes_are_full()) return recording->label_past_cap();
  PythonStateGuard python_state;
  return recording->selection.label_of_import(text_of(module_name));
}

uint32_t Session::find_label_of_range(PyObject* name) {
  PyObject* known = PyDict_GetItemWithError(range_labels_, name);
  recent_range_ = Ref::borrow(known ? name : nullptr);
  if (known) return PyLong_AsLong(known);
  if (recording->nodes_are_full()) return recording->label_past_cap();
  PythonStateGuard python_state;
  uint32_t label = recording->label(CallKind::kRange, text_of(name), "", 0, Category::kRange);
  if (Ref number{PyLong_FromLong(label)}) PyDict_SetItem(range_labels_, name, number);
  return label;
}

uint32_t Session::label_of_range_text(PyObject* name) {
  PythonStateGuard python_state;
  Text text = text_of(name);
  if (auto known = range_labels_by_text_.find(text); known != range_labels_by_text_.end())
    return known->second;
  if (recording->nodes_are_full()) return recording->label_past_cap();
  return range_labels_by_text_[text] = recording->label(CallKind::kRange, text, "", 0, Category::kRange);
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
  uint32_t label = starts_with(owner, "proflens.")
                       ? 0
                       : recording->label(CallKind::kNative, name, "", 0, Category::kLibrary);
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
  Text name = kFreeThreaded ? name_on_own_stack() : name_in_threading();
  if (name.empty() && syscall(SYS_gettid) == getpid()) name = "MainThread";
  tracer.naming_tries = name.empty() ? tracer.naming_tries + 1 : kNamingTries;
  if (!name.empty()) recording->name_thread(tracer.root(), name);
}

}  // namespace proflens

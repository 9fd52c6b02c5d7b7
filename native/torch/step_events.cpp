#include "torch/step_events.h"

#include "platform/patcher.h"
#include "steps/training_loops.h"
#include "torch/torch_watch.h"

namespace proflens {

PROFLENS_THREAD_LOCAL int ForwardScope::depth_ = 0;

namespace {

// As in module_calls.cpp, hooked functions keep their identity and code, and get another C entry point.
// They stay hooked, since another thread may be inside one; without a watch they only pass the call on.
vectorcallfunc plain_entry = nullptr;

void hook(PyFunctionObject* function, vectorcallfunc entry) {
  if (!plain_entry) plain_entry = function->vectorcall;
  if (function->vectorcall == plain_entry) set_entry(function, entry);
}

// A listener may stop its watch and start another, which has missed the event.
template <typename Visit>
void each_watch(Visit visit) {
  std::shared_ptr<TorchWatch> watches[kMaxRecordings];
  size_t count = 0;
  for (auto& watch : module_watches()) {
    if (watch->follows_steps && count < kMaxRecordings) watches[count++] = watch;
  }
  for (size_t i = 0; i < count; ++i) {
    if (watches[i]->attentive()) visit(*watches[i]);
  }
}

void turn_stage(TorchWatch& watch, Stage stage) {
  if (AllocationTracker* tracker = watch.recording().tracker) tracker->turn_stage(stage);
}

// Runs event(clock, reading), and has the memory tracker follow the phase.
template <typename Event>
void tell(TorchWatch& watch, Event event) {
  auto stage_of = [](const StepClock& clock) {
    Spent phase = clock.running();
    return phase == kForward ? Stage::kForward : phase == kBackward ? Stage::kBackward : Stage::kOutside;
  };
  auto [before, after] = watch.recording().training->with_own_clock([&](StepClock& clock, Reading reading) {
    Stage before = stage_of(clock);
    event(clock, reading);
    return std::pair(before, stage_of(clock));
  });
  if (after != before) turn_stage(watch, after);
}

void begin(Spent activity, const void* iterator = nullptr) {
  static uint32_t calls = 0;
  if (activity != kInput) locals.torch_call = ++calls;
  each_watch([&](TorchWatch& watch) {
    if (std::exchange(watch.awaits_loop, false)) watch.ask(*watch.thread_state(), 0, "loop_begins", nullptr);
  });
  each_watch([&](TorchWatch& watch) {
    tell(watch, [&](StepClock& clock, const Reading& reading) {
      activity == kInput ? clock.begin_input(iterator, reading) : clock.begin(activity, reading);
    });
  });
}

// `event` says whether it has ended a step.
template <typename Event>
void end(TorchWatch& watch, Event event, PyObject* optimizer = nullptr) {
  bool ends_step = false, is_over = false;
  int sign = 0;
  long long number = 0;
  tell(watch, [&](StepClock& clock, const Reading& reading) {
    ends_step = event(clock, reading);
    is_over = ends_step || (optimizer && clock.is_in_loop());
    sign = int(clock.sign()), number = clock.number();
  });
  if (is_over) turn_stage(watch, Stage::kStepOver);
  if (optimizer && watch.active()) watch.ask(*watch.thread_state(), 0, "optimizer_stepped", "(O)", optimizer);
  if (ends_step && watch.active())
    watch.ask(*watch.thread_state(), 0, "step_ended", "LiK", number, sign, uintptr_t(optimizer));
}

// Read from its dictionary, so that no code of the module's runs. torch.compile's wrapper has no mode itself.
bool is_in_training_mode(PyObject* module) {
  static PyObject *training = PyUnicode_InternFromString("training"),
                  *modules = PyUnicode_InternFromString("_modules");
  PyObject** fields = _PyObject_GetDictPtr(module);
  if (!fields || !*fields) return true;
  if (PyObject* mode = PyDict_GetItem(*fields, training)) return mode != Py_False;
  PyObject* children = PyDict_GetItem(*fields, modules);
  PyObject* wrapped =
      children && PyDict_Check(children) ? PyDict_GetItemString(children, "_orig_mod") : nullptr;
  return !wrapped || is_in_training_mode(wrapped);
}

PyObject* on_loader_start(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  begin(kInput);
  PyObject* result = plain_entry(function, arguments, flags, keywords);
  each_watch([](TorchWatch& watch) {
    tell(watch, [](StepClock& clock, const Reading& reading) { clock.end(kInput, reading); });
  });
  return result;
}

PyObject* on_fetch(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  begin(kInput, PyVectorcall_NARGS(flags) ? arguments[0] : nullptr);
  each_watch([](TorchWatch& watch) {
    if (std::exchange(watch.announces_next_fetch, false))
      watch.ask(*watch.thread_state(), 0, "fetch_begins", nullptr);
  });
  PyObject* batch = plain_entry(function, arguments, flags, keywords);
  each_watch([&](TorchWatch& watch) {
    long samples = batch ? watch.ask(*watch.thread_state(), 0, "batch_size", "OO", arguments[0], batch) : -1;
    if (!watch.active()) return;
    end(watch, [&](StepClock& clock, const Reading& reading) { return clock.end_fetch(samples, reading); });
  });
  return batch;
}

// The second argument is the frame to compile.
PyObject* on_compile(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  if (PyVectorcall_NARGS(flags) < 2) return plain_entry(function, arguments, flags, keywords);
  each_watch([&](TorchWatch& watch) {
    set_compiling(watch, true);
    watch.ask(*watch.thread_state(), 0, "compile_begins", "(O)", arguments[1]);
  });
  PyObject* result = plain_entry(function, arguments, flags, keywords);
  each_watch([](TorchWatch& watch) {
    set_compiling(watch, false);
    watch.ask(*watch.thread_state(), 0, "compile_ends", nullptr);
  });
  return result;
}

}  // namespace

bool grad_is_enabled() {
  static auto ask = reinterpret_cast<bool (*)()>(find_definition("_ZN3c108GradMode10is_enabledEv"));
  return !ask || ask();
}

void ForwardScope::begin(PyObject* module) {
  pass_ = {module, is_in_training_mode(module), grad_is_enabled()};
  proflens::begin(kForward);
}

void ForwardScope::end() {
  locals.torch_call = 0;
  each_watch([&](TorchWatch& watch) {
    bool is_in_loop = false;
    tell(watch, [&](StepClock& clock, const Reading& reading) {
      clock.end_forward(pass_, reading);
      is_in_loop = clock.is_in_loop();
    });
    if (is_in_loop && !pass_.grad_enabled) turn_stage(watch, Stage::kStepOver);
  });
}

void backward_begins() { begin(kBackward); }

void backward_ends() {
  locals.torch_call = 0;
  each_watch([](TorchWatch& watch) {
    end(watch, [](StepClock& clock, const Reading& reading) { return clock.end_backward(reading); });
  });
}

void optimizer_begins() { begin(kOptimizer); }

void optimizer_ends(PyObject* optimizer) {
  locals.torch_call = 0;
  auto event = [&](StepClock& clock, const Reading& reading) {
    return clock.end_optimizer(uintptr_t(optimizer), reading);
  };
  each_watch([&](TorchWatch& watch) { end(watch, event, optimizer); });
}

void set_compiling(TorchWatch& watch, bool compiling) {
  Ticks spent = 0;
  tell(watch, [&](StepClock& clock, const Reading& reading) {
    Ticks before = clock.tally()[kCompile];
    compiling ? clock.begin(kCompile, reading) : clock.end(kCompile, reading);
    spent = clock.tally()[kCompile] - before;
  });
  watch.thread_state()->acting().since += spent;  // nor is it the time of the module that is running
}

void hook_loader_start(PyFunctionObject* start) { hook(start, on_loader_start); }
void hook_fetch(PyFunctionObject* next) { hook(next, on_fetch); }

void hook_compiler(PyFunctionObject* compile) { hook(compile, on_compile); }

}  // namespace proflens

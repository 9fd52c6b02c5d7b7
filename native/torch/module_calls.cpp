// Sees every call of a torch module by replacing the C entry point of two Python functions.
//
// The functions keep their identity and their code, and no torch hook exists. So pickles, tracebacks, fast
// paths that look for hooks, and torch.compile's graphs and guards are all as in a plain run.
#include "torch/step_events.h"
#include "torch/torch_watch.h"

namespace proflens {
namespace {

constexpr size_t kMaxCallees = 100'000;  // some programs make a module for each call

struct Hooked {
  PyFunctionObject* function;
  vectorcallfunc real;
};

Hooked outer_function, inner_function;

struct Call {
  vectorcallfunc real;
  PyObject* function;
  PyObject* const* arguments;
  size_t flags;
  PyObject* keywords;

  PyObject* module() const { return arguments[0]; }
  PyObject* run() const { return real(function, arguments, flags, keywords); }

  Ref inputs() const {
    Py_ssize_t count = PyVectorcall_NARGS(flags) - 1 + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    Ref values(PyTuple_New(count));
    for (Py_ssize_t i = 0; values && i < count; ++i) {
      PyTuple_SET_ITEM(values.get(), i, Py_NewRef(arguments[i + 1]));
    }
    return values;
  }
};

bool refers_to(PyObject* weak, PyObject* object) {
  return weak && reinterpret_cast<PyWeakReference*>(weak)->wr_object == object;
}

uint32_t known_node(TorchWatch& watch, uint32_t caller, PyObject* module) {
  auto found = watch.callees.find({caller, module});
  return found != watch.callees.end() && refers_to(found->second.module, module) ? found->second.node : 0;
}

// 0 for a call that is not measured.
uint32_t find_node(TorchWatch& watch, ModuleThreadState& own, Cursor cursor, PyObject* module) {
  uint32_t caller = cursor.node, node = known_node(watch, caller, module);
  // A checkpoint is recomputed for whichever of its operations comes first, which is not its caller.
  for (uint32_t above = caller; !node && above && cursor.phase == Phase::kBackward;) {
    node = known_node(watch, above = watch.tree.nodes[above].parent, module);
  }
  if (node) return node;
  watch.run_untracked(own, 0, [&] {
    Ref answer = watch.call_listener("find_row", "IO", watch.tree.nodes[caller].row, module);
    unsigned row;
    int opaque;
    if (!answer || answer.get() == Py_None) return answer;
    if (!PyArg_ParseTuple(answer, "Ip", &row, &opaque)) return Ref();
    node = watch.tree.child(caller, row, opaque);
    if (watch.callees.size() >= kMaxCallees) watch.callees.clear();
    watch.callees[{caller, module}] = {Ref(PyWeakref_NewRef(module, nullptr)), node};
    PyErr_Clear();
    return answer;
  });
  return node;
}

PyObject* call_watched(const Call& call, size_t position);

PyObject* call_hidden(const Call& call, size_t position, ModuleThreadState& own) {
  ++own.hidden;
  PyObject* result = call_watched(call, position + 1);
  --own.hidden;
  return result;
}

PyObject* call_watched(const Call& call, size_t position) {
  if (position >= module_watches().size()) return call.run();
  std::shared_ptr<TorchWatch> watch = module_watches()[position];
  if (!watch->attentive()) return call_watched(call, position + 1);
  ModuleTree& tree = watch->tree;
  std::shared_ptr<ModuleThreadState> own = watch->thread_state();
  Cursor back = own->acting().cursor;
  if (own->hidden || tree.nodes[back.node].opaque) return call_watched(call, position + 1);
  bool is_only_recomputed = back.phase != Phase::kForward && own->acting().estimated_from;
  if (is_only_recomputed) return call_watched(call, position + 1);
  uint32_t node = find_node(*watch, *own, back, call.module());
  if (!node) return call_hidden(call, position, *own);

  auto ask_with_inputs = [&](const char* method) {
    return watch->run_untracked(*own, kMeasure, [&] {
      Ref inputs = call.inputs();
      return inputs ? watch->call_listener(method, "IOO", node, inputs.get(), call.module()) : Ref();
    });
  };
  bool is_root = back.idle(), forward = back.phase == Phase::kForward;
  if (is_root) {
    long treatment = ask_with_inputs("root_begins");
    if (treatment == kIgnore) return call_hidden(call, position, *own);
    own->in_detailed_pass = treatment == kDetailed;
    own->in_evaluation = !grad_is_enabled();
  }
  ModuleNode& counts = tree.nodes[node];
  bool first = forward && !counts.calls;
  counts.calls += forward;
  counts.evaluation_calls += forward && own->in_evaluation;
  bool detailed = first || (forward && own->in_detailed_pass);
  if (detailed) ask_with_inputs("inspect_inputs");  // now, since a module may change what it is given
  if (first) tree.time_from_here(*own);
  MemoryScopes outer =
      tree.enter(*own, {{node, back.line}, forward ? Phase::kForward : Phase::kRecomputing}, detailed);
  watch->announce_move(*own);

  PyObject* result = call_watched(call, position + 1);

  if (!watch->active()) return result;
  tree.leave(*own, back, std::move(outer));
  watch->announce_move(*own);
  PyObject* output = result ? result : Py_None;
  if (detailed) watch->ask(*own, 0, "inspect_output", "IO", node, output);
  if (is_root) {
    own->in_detailed_pass = false;
    watch->ask(*own, 0, "root_ends", "IO", node, output);
  }
  return result;
}

// The module whose outer call is about to make its inner one.
PROFLENS_THREAD_LOCAL const void* entering;

PyObject* on_outer(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  Call call{outer_function.real, function, arguments, flags, keywords};
  if (!PyVectorcall_NARGS(flags)) return call.run();
  ForwardScope forward(call.module());
  entering = call.module();
  PyObject* result = call_watched(call, 0);
  entering = nullptr;
  return result;
}

// Python 3.11 inlines an explicit `module.__call__(x)`, which then is seen only here.
PyObject* on_inner(PyObject* function, PyObject* const* arguments, size_t flags, PyObject* keywords) {
  Call call{inner_function.real, function, arguments, flags, keywords};
  bool seen = !PyVectorcall_NARGS(flags) || std::exchange(entering, nullptr) == call.module();
  if (seen) return call.run();
  ForwardScope forward(call.module());
  return call_watched(call, 0);
}

void hook(Hooked& hooked, PyObject* object, vectorcallfunc entry) {
  if (hooked.function) return;
  hooked.function = reinterpret_cast<PyFunctionObject*>(Py_NewRef(object));
  hooked.real = hooked.function->vectorcall;
  set_entry(hooked.function, entry);
}

void unhook(Hooked& hooked) {
  if (!hooked.function) return;
  set_entry(hooked.function, hooked.real);
  Py_CLEAR(hooked.function);
}

}  // namespace

void hook_module_calls(PyObject* outer, PyObject* inner) {
  hook(outer_function, outer, on_outer);
  hook(inner_function, inner, on_inner);
}

void unhook_module_calls() {
  unhook(outer_function);
  unhook(inner_function);
}

}  // namespace proflens

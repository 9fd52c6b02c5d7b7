// Charges a backward pass to the modules and lines that made its operations.
//
// Autograd runs one thread's operations from the highest number down. So a pre-hook is needed only where the
// origin changes in that order, and gradient accumulation, which follows its producer at once, needs none.
//
// So accumulation, and hooks on a parameter, go to the last module that gives it a gradient. A double
// backward goes to the module and line of the first operation. Modules inside the graphs of a compiled
// function are not seen, and their backward time goes to its caller.
#include "torch/step_events.h"
#include "torch/torch_watch.h"

namespace proflens {
namespace {

constexpr uint64_t kAccumulation = UINT64_MAX;  // the number of every AccumulateGrad
constexpr Py_ssize_t kInputsArgument = 4;       // of the engine: the only tensors that need gradients

PyObject* name(const char* text) { return PyUnicode_InternFromString(text); }

struct Pass {
  std::shared_ptr<TorchWatch> watch;
  std::shared_ptr<ModuleThreadState> thread_state;
  Cursor between;  // who pays before the first operation and after the last
  bool begun = false, over = false;
};

// A callable that moves its pass on to a origin.
struct Turn {
  PyObject base;
  std::shared_ptr<Pass> pass;
  Cursor cursor;
};

PyObject* take_turn(Turn* self, PyObject*, PyObject*);

void destroy_turn(Turn* self) {
  self->pass.~shared_ptr();
  PyObject_Free(self);
}

Ref make_turn(const std::shared_ptr<Pass>& pass, Cursor cursor) {
  static PyTypeObject type = [] {
    PyTypeObject made{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.Turn", sizeof(Turn)};
    made.tp_flags = Py_TPFLAGS_DEFAULT;
    made.tp_call = reinterpret_cast<ternaryfunc>(take_turn);
    made.tp_dealloc = reinterpret_cast<destructor>(destroy_turn);
    return made;
  }();
  Turn* turn = PyType_Ready(&type) == 0 ? PyObject_New(Turn, &type) : nullptr;
  if (!turn) return Ref();
  new (&turn->pass) std::shared_ptr<Pass>(pass);
  turn->cursor = cursor;
  return Ref(&turn->base);
}

PyObject* take_turn(Turn* self, PyObject*, PyObject*) {
  Pass& pass = *self->pass;
  TorchWatch& watch = *pass.watch;
  if (pass.over || !watch.active()) Py_RETURN_NONE;
  std::shared_ptr<ModuleThreadState> own = watch.thread_state();
  if (own != pass.thread_state && !own->open_passes) own->serves = pass.thread_state;
  if (!std::exchange(pass.begun, true)) {
    // First among the final callbacks, so that the last module is not charged with DDP's wait.
    Ref last = make_turn(self->pass, pass.between);
    static PyObject* queue_callback = name("queue_callback");
    if (!last || !Ref(PyObject_CallMethodOneArg(watch.engine, queue_callback, last))) PyErr_Clear();
  }
  watch.tree.move(*own, self->cursor);
  watch.announce_move(*own);
  Py_RETURN_NONE;
}

struct Operation {
  Ref node;
  const ModuleThreadState* thread_state;  // the thread that probably made it
  uint64_t number;
  OpOrigin origin;
  bool runs_early = false;  // before one with a higher number, which waits for it
};

class Graph {
 public:
  Graph(TorchWatch& watch, const ModuleThreadState& own) : watch_(watch), own_(own) {
    for (auto& [serial, thread_state] : watch.tree.thread_states) {
      if (!thread_state->marks.empty()) making_threads_.push_back(thread_state.get());
    }
  }

  // These return false with an exception set.
  bool walk(PyObject* roots) {
    static PyObject* next_functions = name("next_functions");
    static PyObject *grad_fn = name("grad_fn"), *node_of_edge = name("node");
    Ref sequence(PySequence_Fast(roots, "the roots of a backward pass are no sequence"));
    if (!sequence) return false;
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(sequence.get()); ++i) {
      PyObject* root = PySequence_Fast_GET_ITEM(sequence.get(), i);
      Ref node(PyObject_GetAttr(root, PyTuple_Check(root) ? node_of_edge : grad_fn));
      if (!node || !add(node, &own_)) return false;
    }
    for (size_t index = 0; index < operations.size(); ++index) {
      Ref edges(PyObject_GetAttr(operations[index].node, next_functions));
      if (!edges) return false;
      for (Py_ssize_t i = 0; i < PyTuple_Size(edges); ++i) {
        PyObject* node = PyTuple_GetItem(PyTuple_GET_ITEM(edges.get(), i), 0);
        if (!node || !add(node, operations[index].thread_state)) return false;
        const uint64_t* number = numbers_.find(uintptr_t(node));
        operations[index].runs_early |= number && *number > operations[index].number;
      }
    }
    std::sort(operations.begin(), operations.end(),
              [](const Operation& a, const Operation& b) { return a.number > b.number; });
    return !PyErr_Occurred();
  }

  // `partial` says that the engine may skip operations.
  bool hook(const std::shared_ptr<Pass>& pass, bool partial, std::vector<Ref>& handles) {
    static PyObject* register_prehook = name("register_prehook");
    const Operation* previous = nullptr;
    for (const Operation& operation : operations) {
      bool follows = previous && previous->origin == operation.origin && !operation.runs_early;
      previous = &operation;
      if (follows && !partial && !several_threads_) continue;
      Ref turn = make_turn(pass, {operation.origin, Phase::kBackward});
      Ref handle(turn ? PyObject_CallMethodOneArg(operation.node, register_prehook, turn) : nullptr);
      if (!handle) return false;
      handles.push_back(std::move(handle));
    }
    return true;
  }

  Ref as_list() const {
    Ref list(PyList_New(0));
    for (auto operation = operations.rbegin(); list && operation != operations.rend(); ++operation) {
      Ref pair(Py_BuildValue("OI", operation->node.get(), operation->origin.node));
      if (!pair || PyList_Append(list, pair) != 0) return Ref();
    }
    return list;
  }

  std::vector<Operation> operations;

 private:
  bool add(PyObject* node, const ModuleThreadState* thread_state) {
    static PyObject* sequence_nr = name("_sequence_nr");
    if (node == Py_None || Py_TYPE(node) == accumulation_ || numbers_.find(uintptr_t(node))) return true;
    Ref boxed(PyObject_CallMethodNoArgs(node, sequence_nr));
    if (!boxed) return false;
    uint64_t number = PyLong_AsUnsignedLongLongMask(boxed);
    if (number == kAccumulation) return accumulation_ = Py_TYPE(node), true;
    if (making_threads_.size() > 1) thread_state = labelled_thread(node, thread_state);
    const OpOrigin* origin = thread_state->origin_of(number);
    if (!origin && thread_state->dropped_marks && number < thread_state->first_marked)
      ++watch_.forgotten_operations;
    for (size_t i = making_threads_.size(); !origin && !thread_state->dropped_marks && i-- > 0;) {
      if ((origin = making_threads_[i]->origin_of(number))) thread_state = making_threads_[i];
    }
    several_threads_ |= !operations.empty() && thread_state != operations[0].thread_state;
    numbers_[uintptr_t(node)] = number;
    operations.push_back({Ref::borrow(node), thread_state, number, origin ? *origin : OpOrigin()});
    return true;
  }

  // Threads count from zero each, so the listener labels where a graph passes from one to another.
  const ModuleThreadState* labelled_thread(PyObject* node, const ModuleThreadState* otherwise) {
    static PyObject* metadata_name = name("metadata");
    Ref metadata(PyObject_GetAttr(node, metadata_name));
    PyObject* label =
        metadata && PyDict_Check(metadata) ? PyDict_GetItemString(metadata, "proflens") : nullptr;
    auto found = label ? watch_.tree.thread_states.find(PyLong_AsUnsignedLongLong(label))
                       : watch_.tree.thread_states.end();
    PyErr_Clear();
    return found == watch_.tree.thread_states.end() ? otherwise : found->second.get();
  }

  TorchWatch& watch_;
  const ModuleThreadState& own_;
  std::vector<const ModuleThreadState*> making_threads_;
  FlatMap<uint64_t> numbers_;
  const PyTypeObject* accumulation_ = nullptr;
  bool several_threads_ = false;
};

// The graph frees part of what a hook allocates, in the program's sight, so all of it must be in sight.
struct Seen {
  Seen() { --locals.untracked; }
  ~Seen() { ++locals.untracked; }
};

Ref hook_graph(const std::shared_ptr<Pass>& pass, ModuleThreadState& own, PyObject* arguments, bool detailed,
               std::vector<Ref>& handles) {
  Seen seen;
  Graph graph(*pass->watch, own);
  if (!graph.walk(PyTuple_GET_ITEM(arguments, 0))) return Ref();
  PyObject* inputs =
      PyTuple_GET_SIZE(arguments) > kInputsArgument ? PyTuple_GET_ITEM(arguments, kInputsArgument) : nullptr;
  bool partial = !inputs || !PyTuple_Check(inputs) || PyTuple_GET_SIZE(inputs) > 0;
  if (!graph.hook(pass, partial, handles)) return Ref();
  pass->watch->tree.charge_for_graph(graph.operations.size());
  if (!detailed) return Ref::borrow(Py_None);
  Ref list = graph.as_list();
  return list ? pass->watch->call_listener("inspect_graph", "(O)", list.get()) : Ref();
}

void remove_hooks(std::vector<Ref>& handles) {
  static PyObject* remove = name("remove");
  Seen seen;
  for (Ref& handle : handles) {
    if (!Ref(PyObject_CallMethodNoArgs(handle, remove))) break;
  }
  handles.clear();
}

PyObject* run_watched(PyObject* function, PyObject* arguments, PyObject* keywords, size_t position) {
  if (position >= module_watches().size() || !PyTuple_GET_SIZE(arguments)) {
    return PyObject_Call(function, arguments, keywords);
  }
  auto run = [&] { return run_watched(function, arguments, keywords, position + 1); };
  std::shared_ptr<TorchWatch> watch = module_watches()[position];
  if (!watch->attentive()) return run();
  std::shared_ptr<ModuleThreadState> own = watch->thread_state();
  std::shared_ptr<ModuleThreadState> thread_state = &own->acting() == own.get() ? own : own->serves;
  Cursor back = thread_state->cursor;
  if (own->hidden || watch->tree.nodes[back.node].opaque) return run();
  bool nested = thread_state->open_passes;
  long treatment = nested ? kMeasure : watch->ask(*own, kIgnore, "backward_begins", nullptr);
  if (treatment == kIgnore) return run();

  auto pass = std::make_shared<Pass>(Pass{watch, thread_state, {back, Phase::kBackward}});
  ++thread_state->open_passes;
  watch->tree.totals->backward_passes += !nested;
  watch->tree.move(*own, pass->between, treatment == kDetailed);
  std::vector<Ref> handles;
  if (!thread_state->estimated_from) {
    watch->run_untracked(*own, 0,
                         [&] { return hook_graph(pass, *own, arguments, treatment == kDetailed, handles); });
  }
  watch->announce_move(*own);

  PyObject* result = run();

  pass->over = true;
  if (!watch->active()) {
    CallingOut calling_out;
    remove_hooks(handles);
    return result;
  }
  watch->tree.move(*own, back);
  watch->announce_move(*own);
  --thread_state->open_passes;
  watch->run_untracked(*own, 0, [&] {
    remove_hooks(handles);
    if (PyErr_Occurred()) return Ref();
    return nested ? Ref::borrow(Py_None) : watch->call_listener("backward_ends", nullptr);
  });
  return result;
}

PyObject* run_backward(PyObject* function, PyObject* arguments, PyObject* keywords) {
  backward_begins();
  PyObject* result = run_watched(function, arguments, keywords, 0);
  backward_ends();
  return result;
}

}  // namespace

PyObject* wrap_backward(PyObject* function) {
  static PyMethodDef definition{"_engine_run_backward", reinterpret_cast<PyCFunction>(run_backward),
                                METH_VARARGS | METH_KEYWORDS};
  return PyCFunction_New(&definition, function);
}

}  // namespace proflens

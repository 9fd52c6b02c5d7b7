// proflens.Range. Entering and leaving are native; all that is rare is in proflens.annotations.
#include "bindings/types.h"
#include "cpython/engine.h"
#include "cpython/session.h"

#include <structmember.h>

#include <cstddef>

namespace proflens {

UnderGil<PyObject*> range_listener = nullptr;

uint64_t new_range_identity() {
  static UnderGil<uint64_t> last = 0;
  return ++last;
}

void open_range(uint64_t identity, PyObject* name, MetricSet metrics, bool resumed) {
  if (!Session::running_count || locals.muted) return;
  RecorderLock lock;
  PyThreadState* thread = PyThreadState_Get();
  Session::each([&](Session& session) {
    uint32_t label = session.label_of_range(name);
    if (session.recording->traces_memory() && running_task(thread)) follow_awaits(session, thread);
    session.recording->open_range(session.tracer(thread), identity, label, metrics, running_task(thread),
                                  resumed);
  });
}

void close_range(uint64_t identity) {
  if (!Session::running_count || locals.muted) return;
  RecorderLock lock;
  PyThreadState* thread = PyThreadState_Get();
  Session::each([&](Session& session) { session.recording->close_range(session.tracer(thread), identity); });
}

namespace {

// Python 3.14 runs signal handlers between a native __enter__ and the block, where an exception skips
// __exit__.
#define PROFLENS_WITH_CAN_SKIP_EXIT (PY_MINOR_VERSION == 14)

struct Range {
  PyObject base;
  PyObject* name;      // None, or an exact str
  PyObject* settings;  // methods, append_method_name, recursive and metrics; null when all are defaults
  MetricSet metrics;
  uint64_t identity;
  int open_count;
  bool resumed;  // a later step of a generator, which counts once
#if PROFLENS_WITH_CAN_SKIP_EXIT
  struct BoundExit* newest_exit;  // until the __enter__ that follows it
#endif
};

template <typename... Arguments>
PyObject* call_python_half(const char* function, const char* format, Arguments... arguments) {
  Ref module(PyImport_ImportModule("proflens.annotations"));
  return module ? PyObject_CallMethod(module, function, format, arguments...) : nullptr;
}

PyObject* allocate(PyTypeObject* type, PyObject* name) {
  auto* self = reinterpret_cast<Range*>(type->tp_alloc(type, 0));
  if (!self) return nullptr;
  self->name = Py_NewRef(name);
  self->identity = new_range_identity();
  return &self->base;
}

PyObject* create(PyTypeObject* type, PyObject*, PyObject*) { return allocate(type, Py_None); }

int initialise(Range* self, PyObject* arguments, PyObject* keywords) {
  Ref checked(call_python_half("check_arguments", "OO", arguments, keywords ? keywords : Py_None));
  PyObject *name, *settings;
  unsigned long long metrics;
  if (!checked || !PyArg_ParseTuple(checked, "OO!K", &name, &PyTuple_Type, &settings, &metrics)) return -1;
  ObjectLock lock(&self->base);
  Py_SETREF(self->name, Py_NewRef(name));
  Py_XSETREF(self->settings, Py_NewRef(settings));
  self->metrics = metrics;
  return 0;
}

PyObject* construct(PyObject* type, PyObject* const* arguments, size_t flags, PyObject* keyword_names) {
  Py_ssize_t count = PyVectorcall_NARGS(flags);
  if (count == 1 && !keyword_names && PyUnicode_CheckExact(arguments[0])) {
    return allocate(reinterpret_cast<PyTypeObject*>(type), arguments[0]);
  }
  Ref positional(PyTuple_New(count)), keywords(PyDict_New());
  if (!positional || !keywords) return nullptr;
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SET_ITEM(positional.get(), i, Py_NewRef(arguments[i]));
  for (Py_ssize_t i = 0; keyword_names && i < PyTuple_GET_SIZE(keyword_names); ++i) {
    if (PyDict_SetItem(keywords, PyTuple_GET_ITEM(keyword_names, i), arguments[count + i]) != 0)
      return nullptr;
  }
  return PyType_Type.tp_call(type, positional, keywords);
}

void destroy(Range* self) {
  Py_XDECREF(self->name);
  Py_XDECREF(self->settings);
  Py_TYPE(&self->base)->tp_free(self);
}

bool tell_listener(Range* self, bool opens) {
  if (PROFLENS_LIKELY(!range_listener)) return true;
  RecorderLock lock;
  Ref listener = Ref::borrow(range_listener);
  if (!listener) return true;
  ++locals.muted;
  Ref result(PyObject_CallFunction(listener, "KOO", static_cast<unsigned long long>(self->identity),
                                   self->name, opens ? Py_True : Py_False));
  --locals.muted;
  return result;
}

PyObject* start(Range* self, PyObject*) {
  ObjectLock lock(&self->base);
  if (PROFLENS_UNLIKELY(self->name == Py_None)) {
    PyObject* name = call_python_half("name_context", nullptr);
    if (!name) return nullptr;
    self->name == Py_None ? Py_DECREF(std::exchange(self->name, name))
                          : Py_DECREF(name);  // or another thread's
  }
  if (!tell_listener(self, true)) return nullptr;
  ++self->open_count;
  open_range(self->identity, self->name, self->metrics, self->resumed);
  Py_RETURN_NONE;
}

PyObject* stop(Range* self, PyObject*) {
  ObjectLock lock(&self->base);
  if (PROFLENS_UNLIKELY(!self->open_count)) return call_python_half("refuse_stop", "(O)", self->name);
  --self->open_count;
  close_range(self->identity);
  if (!tell_listener(self, false)) return nullptr;
  Py_RETURN_NONE;
}

PyObject* leave(Range* self, PyObject* const*, Py_ssize_t) {
  ObjectLock lock(&self->base);
  if (!self->open_count) Py_RETURN_NONE;  // stopped inside its block
  return stop(self, nullptr);
}

#if PROFLENS_WITH_CAN_SKIP_EXIT

// A `with` statement fetches __exit__ just before it calls __enter__, and drops it however the block ends.
// One that is dropped without having been called closes the range.
struct BoundExit {
  PyObject base;
  vectorcallfunc call;
  Range* range;
  UnderGil<bool> owed;
  const PyThreadState* thread;
};

PyObject* enter(Range* self, PyObject*) {
  if (kFreeThreaded) {  // the newest may be another thread's, and about to go
    PyObject* result = start(self, nullptr);
    ObjectLock lock(&self->base);
    if (result && self->newest_exit && self->newest_exit->thread == this_python_thread())
      std::exchange(self->newest_exit, nullptr)->owed = true;
    return result;
  }
  BoundExit* exit = std::exchange(self->newest_exit, nullptr);
  Ref keeping = Ref::borrow(exit ? &exit->base : nullptr);
  PyObject* result = start(self, nullptr);
  if (result && exit) exit->owed = true;
  return result;
}

PyObject* call_exit(PyObject* object, PyObject* const*, size_t, PyObject*) {
  auto* self = reinterpret_cast<BoundExit*>(object);
  self->owed = false;
  return leave(self->range, nullptr, 0);
}

void drop_exit(BoundExit* self) {
  if (ObjectLock lock(&self->range->base); self->range->newest_exit == self)
    self->range->newest_exit = nullptr;
  if (PROFLENS_UNLIKELY(self->owed)) {
    PythonStateGuard python_state;
    Ref ignored(leave(self->range, nullptr, 0));
  }
  Py_DECREF(self->range);
  PyObject_Free(self);
}

PyTypeObject bound_exit_type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.BoundExit", sizeof(BoundExit)};
PyObject* plain_exit = nullptr;  // the method, which the class itself still shows

PyObject* bind_exit(PyObject*, PyObject* object, PyObject* type) {
  if (!object || !PyObject_TypeCheck(object, PyDescr_TYPE(plain_exit))) {
    return Py_TYPE(plain_exit)->tp_descr_get(plain_exit, object, type);
  }
  BoundExit* exit = PyObject_New(BoundExit, &bound_exit_type);
  if (!exit) return nullptr;
  exit->call = call_exit;
  exit->range = reinterpret_cast<Range*>(Py_NewRef(object));
  exit->owed = false;
  exit->thread = kFreeThreaded ? this_python_thread() : nullptr;
  ObjectLock lock(object);
  return &(exit->range->newest_exit = exit)->base;
}

bool guard_exit(PyTypeObject& range_type) {
  static PyTypeObject binder_type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.ExitBinder", sizeof(PyObject)};
  if (plain_exit) return true;
  binder_type.tp_descr_get = bind_exit;
  bound_exit_type.tp_flags = Py_TPFLAGS_HAVE_VECTORCALL;
  bound_exit_type.tp_vectorcall_offset = offsetof(BoundExit, call);
  bound_exit_type.tp_call = PyVectorcall_Call;
  bound_exit_type.tp_dealloc = reinterpret_cast<destructor>(drop_exit);
  if (PyType_Ready(&binder_type) != 0 || PyType_Ready(&bound_exit_type) != 0) return false;
  plain_exit = Py_NewRef(PyDict_GetItemString(range_type.tp_dict, "__exit__"));
  Ref binder(PyObject_New(PyObject, &binder_type));
  bool replaced = binder && PyDict_SetItemString(range_type.tp_dict, "__exit__", binder) == 0;
  PyType_Modified(&range_type);
  return replaced;
}

#else

constexpr auto enter = start;
bool guard_exit(PyTypeObject&) { return true; }

#endif

// Each call of an annotated function has a range of its own, so that it can close no other call's.
template <bool kResumed>
PyObject* copy(Range* self, PyObject* const*, Py_ssize_t) {
  auto* fresh = reinterpret_cast<Range*>(allocate(Py_TYPE(&self->base), self->name));
  if (!fresh) return nullptr;
  fresh->settings = Py_XNewRef(self->settings);
  fresh->metrics = self->metrics;
  fresh->resumed = kResumed;
  return &fresh->base;
}

PyObject* settings_of(Range* self, void*) { return Py_NewRef(self->settings ? self->settings : Py_None); }

PyObject* annotate(Range* self, PyObject* arguments, PyObject* keywords) {
  PyObject* target;
  const char* names[] = {"obj", nullptr};
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:Range", const_cast<char**>(names), &target)) {
    return nullptr;
  }
  return call_python_half("annotate", "OO", self, target);
}

PyObject* reduce(Range* self, PyObject*) { return call_python_half("reduce", "(O)", self); }
PyObject* represent(Range* self) { return PyUnicode_FromFormat("Range(%R)", self->name); }

PyMethodDef methods[] = {
    {"__enter__", reinterpret_cast<PyCFunction>(enter), METH_NOARGS, nullptr},
    {"__exit__", reinterpret_cast<PyCFunction>(leave), METH_FASTCALL, nullptr},
    {"start", reinterpret_cast<PyCFunction>(start), METH_NOARGS, "start($self, /)\n--\n\nOpens the range."},
    {"stop", reinterpret_cast<PyCFunction>(stop), METH_NOARGS, "stop($self, /)\n--\n\nCloses the range."},
    {"_fresh", reinterpret_cast<PyCFunction>(copy<false>), METH_FASTCALL, nullptr},
    {"_resumed", reinterpret_cast<PyCFunction>(copy<true>), METH_FASTCALL, nullptr},
    {"__reduce__", reinterpret_cast<PyCFunction>(reduce), METH_NOARGS, nullptr},
    {},
};

PyMemberDef members[] = {{"name", T_OBJECT, offsetof(Range, name), READONLY, nullptr}, {}};
PyGetSetDef properties[] = {{"_settings", reinterpret_cast<getter>(settings_of)}, {}};

}  // namespace

PyObject* make_range_type() {
  static PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.Range", sizeof(Range)};
  // A test holds this text to that of _native.pyi, which editors and the reference read.
  type.tp_doc =
      "Range(name=None, methods=None, append_method_name=None, recursive=False, *, metrics=())\n--\n\n"
      R"doc(A named part of the program. Its count and time are exact, also when the rest is sampled.

```python
import json
from proflens import Range

with Range("load"):  # or start() and stop()
    ...

@Range()  # a function, generator, coroutine or class
def step(batch): ...

encoder = Range("json", methods="encode")(json.JSONEncoder())
```

- `name`: by default that of the function or class. Objects and blocks are numbered, as in `Linear_2`.
- `methods`: those to annotate. The default fits the target: a module's `forward`, an optimizer's `step`,
  a dataset's fetches, and both passes of an `autograd.Function`. Others get `forward`, `__call__`,
  `__next__` and `__getitem__`; a class with none of these gets its public methods.
- `append_method_name`: names each range `name.method`, which is the default for several methods
- `recursive`: also annotates a list's items, a chain's `transforms` and a module's children
- `metrics`: more components, for this range alone

An object is changed in place, and a function is not, so use the value that comes back. Inside
`torch.compile` a range breaks no graph, but records nothing, so write `Range("net")(torch.compile(net))`.
Ranges and marks also go to an attached NVTX tool, such as Nsight, even when proflens is not recording.)doc";
  type.tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE;
  type.tp_new = create;
  type.tp_init = reinterpret_cast<initproc>(initialise);
  type.tp_vectorcall = construct;
  type.tp_dealloc = reinterpret_cast<destructor>(destroy);
  type.tp_call = reinterpret_cast<ternaryfunc>(annotate);
  type.tp_repr = reinterpret_cast<reprfunc>(represent);
  type.tp_methods = methods;
  type.tp_members = members;
  type.tp_getset = properties;
  return PyType_Ready(&type) == 0 && guard_exit(type) ? Py_NewRef(&type) : nullptr;
}

}  // namespace proflens

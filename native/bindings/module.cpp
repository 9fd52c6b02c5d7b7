// proflens.recorder._native. src/proflens/recorder/_native.pyi describes each function.
#include <pthread.h>

#include "bindings/gpu_functions.h"
#include "bindings/lifecycle.h"
#include "bindings/metric_functions.h"
#include "bindings/types.h"
#include "cpython/engine.h"
#include "cpython/frame_slots.h"
#include "cpython/python_heap.h"
#include "cpython/python_reader.h"
#include "cpython/returns.h"
#include "cpython/safe_point.h"
#include "cpython/session.h"
#include "hooks/allocators.h"
#include "hooks/single_thread.h"
#include "inspector/heap_scan.h"
#include "platform/patcher.h"
#include "sampler/cpu_signal.h"
#include "torch/collectives.h"

namespace proflens {
namespace {

PyObject* set_range_listener(PyObject*, PyObject* listener) {
  RecorderLock lock;
  Ref former(range_listener);
  range_listener = listener == Py_None ? nullptr : Py_NewRef(listener);
  Py_RETURN_NONE;
}

PyObject* mark(PyObject*, PyObject* name) {
  if (!PyUnicode_CheckExact(name)) return PyErr_Format(PyExc_TypeError, "a mark's name must be a str");
  uint64_t identity = new_range_identity();
  open_range(identity, name, 0);
  close_range(identity);
  Py_RETURN_NONE;
}

PyObject* call_unrecorded(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 1) return PyErr_Format(PyExc_TypeError, "needs a function");
  Ticks start = now();
  ++locals.muted, ++locals.untracked;
  PyObject* result = PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, nullptr);
  --locals.muted, --locals.untracked;
  if (locals.muted || !Session::running_count) return result;
  RecorderLock lock;
  Session::each([&](Session& session) {
    session.recording->tracer().add_overhead(now() - std::max(start, session.recording->started_at));
  });
  return result;
}

PyObject* call_recorded(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 1) return PyErr_Format(PyExc_TypeError, "needs a function");
  int muted = std::exchange(locals.muted, 0), untracked = std::exchange(locals.untracked, 0);
  PyObject* result = PyObject_Vectorcall(arguments[0], arguments + 1, count - 1, nullptr);
  locals.muted = muted, locals.untracked = untracked;
  return result;
}

// In Python, another thread could run while the list of all objects holds a tuple that it is still building.
PyObject* instances_of(PyObject*, PyObject* kind) {
  if (!PyType_Check(kind)) return PyErr_Format(PyExc_TypeError, "needs a class");
  Ref found(PyList_New(0)), gc(found ? PyImport_ImportModule("gc") : nullptr);
  Ref objects = gc ? call_method(gc, "get_objects", nullptr) : Ref();
  if (!objects) return nullptr;
  for (Py_ssize_t i = 0; i < PyList_Size(objects); ++i) {
    PyObject* object = PyList_GET_ITEM(objects.get(), i);
    if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(kind))) PyList_Append(found, object);
  }
  return PyErr_Occurred() ? nullptr : found.release();
}

PyObject* is_users_module(PyObject*, PyObject* arguments) {
  PyObject *name, *file;
  if (!PyArg_ParseTuple(arguments, "UU", &name, &file)) return nullptr;
  RecursionGuard recursion_guard;
  Text module = text_of(name), path = file_system_text_of(file);
  bool found = false;
  RecorderLock recorder_lock;
  CollectorLock lock;
  Session::each(
      [&](Session& session) { found |= session.recording->selection.is_users_module(module, path); });
  return PyBool_FromLong(found);
}

PyObject* status(PyObject*, PyObject*) {
  RecorderLock lock;
  patch_new_libraries();
  const char* clocks[] = {"time-stamp counter", "CLOCK_MONOTONIC", "manual"};
  using Count = long long;
  auto truth = [](bool value) { return value ? Py_True : Py_False; };
  return Py_BuildValue(
      "{ss ss sd sO sL sL sL sL sL sL sL sL si sO sO sO sO}", "engine", kEngineName, "clock",
      clocks[int(clock_source)], "ns_per_tick", nanoseconds_per_tick(), "small_objects",
      counts_small_objects() ? Py_True : Py_False, "malloc_slots", Count(hooked_malloc_slots()),
      "cpu_tensor_slots", Count(hooked_cpu_tensor_slots()), "tensor_shape_slots",
      Count(hooked_tensor_shape_slots()), "gpu_allocator_events", Count(cuda_allocator_events()),
      "gpu_allocator_slots", Count(hooked_cuda_allocator_slots()), "deep_stacks",
      Count(engine_troubles.deep_stacks), "foreign_hooks", Count(engine_troubles.foreign_hooks),
      "refused_resizes", Count(engine_troubles.refused_resizes), "sessions", int(Session::running_count),
      "sampler_reads", truth(PythonReader::of_this_process().is_readable()), "sampler_thread",
      truth(!sampler.troubles.no_thread), "thread_states", truth(!sampler.troubles.no_states),
      "native_frames", truth(!cpu_signal::is_given_up()));
}

PyObject* ticks(PyObject*, PyObject*) { return PyLong_FromLongLong(now()); }

int64_t nanoseconds_on(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

PyObject* monotonic(PyObject*, PyObject*) {
  return PyFloat_FromDouble(nanoseconds_on(CLOCK_MONOTONIC) / 1e9);
}
PyObject* time_ns(PyObject*, PyObject*) { return PyLong_FromLongLong(nanoseconds_on(CLOCK_REALTIME)); }

PyObject* use_manual_clock(PyObject*, PyObject* on) {
  on == Py_True ? void(clock_source = ClockSource::kManual) : choose_clock();
  Py_RETURN_NONE;
}

PyObject* advance_clock(PyObject*, PyObject* amount) {
  manual_ticks += PyLong_AsLongLong(amount);
  return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
}

PyObject* tick(PyObject*, PyObject* arguments) {
  int state = 0;
  if (!PyArg_ParseTuple(arguments, "|i", &state)) return nullptr;
  RecorderLock lock;
  sampler.tick_by_hand(State(std::clamp(state, 0, int(State::kPoll))));
  Py_RETURN_NONE;
}

PyObject* before_fork(PyObject*, PyObject*) {
  RecorderLock lock;
  wait_for_helper_threads();
  return pause_own_threads(), Py_NewRef(Py_None);
}

PyObject* after_fork_in_parent(PyObject*, PyObject*) {
  RecorderLock lock;
  return resume_own_threads(), Py_NewRef(Py_None);
}

PyObject* after_fork_in_child(PyObject*, PyObject*) {
  unhook_python_heap();
  return update_engine() ? Py_NewRef(Py_None) : nullptr;
}

PyMethodDef functions[] = {
    {"set_range_listener", set_range_listener, METH_O},
    {"mark", mark, METH_O},
    {"call_unrecorded", reinterpret_cast<PyCFunction>(call_unrecorded), METH_FASTCALL},
    {"call_recorded", reinterpret_cast<PyCFunction>(call_recorded), METH_FASTCALL},
    {"list_metrics", list_metrics, METH_NOARGS},
    {"set_custom_metric_reader", set_custom_metric_reader, METH_O},
    {"hook_wrappers", hook_wrappers, METH_O},
    {"mpi_is_unknown", mpi_is_unknown, METH_NOARGS},
    {"run_collective", reinterpret_cast<PyCFunction>(run_collective), METH_FASTCALL},
    {"is_users_module", is_users_module, METH_VARARGS},
    {"instances_of", instances_of, METH_O},
    {"status", status, METH_NOARGS},
    {"ticks", ticks, METH_NOARGS},
    {"monotonic", monotonic, METH_NOARGS},
    {"time_ns", time_ns, METH_NOARGS},
    {"payload_address", payload_address, METH_O},
    {"read_word", read_word, METH_O},
    {"set_tensor_layout", set_tensor_layout, METH_O},
    {"examine_tensors", examine_tensors, METH_O},
    {"all_frames", all_frames, METH_NOARGS},
    {"are_sole_users", are_sole_users, METH_O},
    {"exported_buffers", exported_buffers, METH_O},
    {"measure_containers", measure_containers, METH_NOARGS},
    {"grown_containers", grown_containers, METH_O},
    {"slice_of", slice_of, METH_VARARGS},
    {"trace_back", trace_back, METH_VARARGS},
    {"arrow_blocks", arrow_blocks, METH_O},
    {"heap_use", heap_use, METH_NOARGS},
    {"hook_arrow_pools", hook_arrow_pools, METH_NOARGS},
    {"set_arrow_layout", set_arrow_layout, METH_VARARGS},
    {"examine_data_frame", examine_data_frame, METH_VARARGS},
    {"use_manual_clock", use_manual_clock, METH_O},
    {"tick", tick, METH_VARARGS},
    {"advance_clock", advance_clock, METH_O},
    {"watch_endings", watch_endings, METH_VARARGS},
    {"when_file_changes", when_file_changes, METH_VARARGS},
    {"checkpoint_soon", checkpoint_soon, METH_NOARGS},
    {"before_fork", before_fork, METH_NOARGS},
    {"after_fork_in_parent", after_fork_in_parent, METH_NOARGS},
    {"after_fork_in_child", after_fork_in_child, METH_NOARGS},
    {},
};

bool add_type(PyObject* module, const char* name, PyObject* type) {
  return PyModule_AddObjectRef(module, name, type) == 0;
}

// The hooks and the extra slot of code objects serve one interpreter. Unlike the entry point below,
// this runs for every import, in the interpreter that asks.
int fill_module(PyObject* module) {
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    PyErr_SetString(PyExc_ImportError, "proflens does not record in a subinterpreter");
    return -1;
  }
  if (!host.runs_python) {
    host = {thread_runs_python, task_is_running, task_around, read_custom_metric, stage_of};
    info_host = {instruction_of, span_of};
    choose_clock();
    // At the level of libc, since C code forks too, and the child allocates before Python's own hooks run.
    pthread_atfork(nullptr, nullptr, Session::forget_all_after_fork);
  }
  static PyObject *session = make_session_type(), *torch_watch = make_torch_watch_type(),
                  *range = make_range_type(), *adapter = make_adapter_type();
  static PyObject* attachment = make_attachment_type();
  if (!add_type(module, "Attachment", attachment)) return -1;
  bool made = add_type(module, "Session", session) && add_type(module, "TorchWatch", torch_watch) &&
              add_type(module, "Range", range) && add_type(module, "Adapter", adapter);
  return made && add_gpu_functions(module) ? 0 : -1;
}

PyModuleDef_Slot slots[] = {
    {Py_mod_exec, reinterpret_cast<void*>(fill_module)},
#ifdef Py_MOD_PER_INTERPRETER_GIL_SUPPORTED
    // So that every kind of subinterpreter gets the refusal above.
    {Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED},
#endif
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {},
};

PyModuleDef definition{PyModuleDef_HEAD_INIT, "proflens.recorder._native", nullptr, 0, functions, slots};

}  // namespace
}  // namespace proflens

PyMODINIT_FUNC PyInit__native() { return PyModuleDef_Init(&proflens::definition); }

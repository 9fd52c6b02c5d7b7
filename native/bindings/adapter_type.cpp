// Adapter: how another tool's API steers a session. src/proflens/recorder/_native.pyi describes each method.
#include "bindings/types.h"
#include "cpython/engine.h"
#include "cpython/session.h"

namespace proflens {
namespace {

struct AdapterObject {
  PyObject base;
  PyObject* session;
};

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject*) {
  PyObject* session;
  if (!PyArg_ParseTuple(arguments, "O", &session) || !session_of(session)) return nullptr;
  auto* self = reinterpret_cast<AdapterObject*>(type->tp_alloc(type, 0));
  if (self) self->session = Py_NewRef(session);
  return reinterpret_cast<PyObject*>(self);
}

void destroy(PyObject* self) {
  Py_DECREF(reinterpret_cast<AdapterObject*>(self)->session);
  Py_TYPE(self)->tp_free(self);
}

PyObject* follow(Session& session, PyObject* arguments) {
  int calls, c_calls, flat, timeline;
  unsigned long long metrics, wrapped;
  if (!PyArg_ParseTuple(arguments, "ppppKK", &calls, &c_calls, &flat, &timeline, &metrics, &wrapped)) {
    return nullptr;
  }
  Recording& recording = *session.recording;
  Ref newest(Py_BuildValue("nI", Py_ssize_t(recording.nodes.size()), recording.event_serial));
  Session::Measures before = session.measures;
  session.measures.calls = calls, session.measures.c_calls = c_calls;
  recording.scope = (flat ? kFlat : kMerged) | (timeline ? kTimeline : kMerged);
  recording.metrics = metrics;
  session.wrap(wrapped);
  if (before.calls && !calls) {
    for (auto& tracer : recording.tracers) tracer->close_functions(now());
  }
  bool same_events = before.calls == bool(calls) && before.c_calls == bool(c_calls);
  return same_events || update_engine() ? newest.release() : nullptr;
}

PyObject* open_own_range(Session& session, PyObject* arguments) {
  PyObject* name;
  unsigned long long metrics, identity = new_range_identity();
  if (!PyArg_ParseTuple(arguments, "UK", &name, &metrics)) return nullptr;
  PyThreadState* thread = PyThreadState_Get();
  if (session.is_running()) {
    uint32_t label = session.label_of_range(name);
    MetricSet of_calls = std::exchange(session.recording->metrics, 0);
    session.recording->open_range(session.tracer(thread), identity, label, metrics, running_task(thread));
    session.recording->metrics = of_calls;
  }
  return PyLong_FromUnsignedLongLong(identity);
}

PyObject* close_own_range(Session& session, PyObject* arguments) {
  unsigned long long identity;
  if (!PyArg_ParseTuple(arguments, "K", &identity)) return nullptr;
  if (session.is_running()) session.recording->close_range(session.tracer(PyThreadState_Get()), identity);
  Py_RETURN_NONE;
}

PyObject* read_stopwatch(PyObject* packed, PyObject*) {
  MetricReadings starts(PyBytes_GET_SIZE(packed) / sizeof(MetricReading));
  std::copy_n(PyBytes_AS_STRING(packed), PyBytes_GET_SIZE(packed), reinterpret_cast<char*>(starts.data()));
  MetricSet metrics = 0;
  for (const MetricReading& start : starts) metrics |= MetricSet{1} << start.metric;
  MetricReadings ends = read_built_in_metrics(metrics);
  Ref samples(PyList_New(0));
  for (const MetricReading& start : starts) {
    for (const MetricReading& end : ends) {
      if (end.metric != start.metric) continue;
      MetricSample sample = measure_between(start, end, false);
      Ref row(Py_BuildValue("sdd", metric_info(end.metric).name, sample.value, sample.weight));
      if (!samples || !row || PyList_Append(samples, row) != 0) return nullptr;
    }
  }
  return samples.release();
}

PyObject* start_stopwatch(PyObject*, PyObject* set) {
  MetricSet metrics = PyLong_AsUnsignedLongLong(set);
  if (PyErr_Occurred()) return nullptr;
  MetricReadings readings = read_built_in_metrics(metrics);
  Ref packed(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(readings.data()),
                                       readings.size() * sizeof(MetricReading)));
  static PyMethodDef definition{"read_stopwatch", read_stopwatch, METH_NOARGS};
  return packed ? PyCFunction_New(&definition, packed) : nullptr;
}

PyObject* count_children(PyObject*, PyObject* on) {
  count_usage_of_children(on == Py_True);
  Py_RETURN_NONE;
}

template <PyObject* (*kMethod)(Session&, PyObject*)>
PyObject* method(PyObject* self, PyObject* arguments) {
  RecorderLock lock;
  Session* session = live_session_of(reinterpret_cast<AdapterObject*>(self)->session);
  if (!session) Py_RETURN_NONE;
  RecursionGuard recursion_guard;
  return kMethod(*session, arguments);
}

PyMethodDef methods[] = {
    {"follow", method<follow>, METH_VARARGS},
    {"open_range", method<open_own_range>, METH_VARARGS},
    {"close_range", method<close_own_range>, METH_VARARGS},
    {"start_stopwatch", start_stopwatch, METH_O | METH_STATIC},
    {"count_children", count_children, METH_O | METH_STATIC},
    {},
};

}  // namespace

PyObject* make_adapter_type() {
  static PyTypeObject type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.Adapter", sizeof(AdapterObject)};
  type.tp_flags = Py_TPFLAGS_DEFAULT;
  type.tp_new = create;
  type.tp_dealloc = destroy;
  type.tp_methods = methods;
  return PyType_Ready(&type) == 0 ? Py_NewRef(&type) : nullptr;
}

}  // namespace proflens

#include "bindings/metric_functions.h"

#include "cpython/session.h"

namespace proflens {
namespace {

PyObject* custom_metric_reader = nullptr;

}  // namespace

bool read_custom_metric(int metric, double& value) {
  if (!custom_metric_reader) return false;
  CallingOut calling_out;
  Ref result(PyObject_CallFunction(custom_metric_reader, "i", metric));
  value = result ? PyFloat_AsDouble(result) : 0;
  return !PyErr_Occurred();
}

PyObject* set_custom_metric_reader(PyObject*, PyObject* reader) {
  Py_XSETREF(custom_metric_reader, reader == Py_None ? nullptr : Py_NewRef(reader));
  Py_RETURN_NONE;
}

PyObject* list_metrics(PyObject*, PyObject*) {
  Ref list(PyList_New(0));
  for (int metric = 0; list && metric < built_in_metrics(); ++metric) {
    const MetricInfo& info = metric_info(metric);
    PyObject* readable = read_metrics(MetricSet{1} << metric).empty() ? Py_False : Py_True;
    Ref row(Py_BuildValue("sssO", info.name, info.unit, info.description, readable));
    if (!row || PyList_Append(list, row) != 0) return nullptr;
  }
  return list.release();
}

PyObject* start_measuring(PyObject*, PyObject* set) {
  MetricSet metrics = PyLong_AsUnsignedLongLong(set);
  if (PyErr_Occurred()) return nullptr;
  MetricReadings readings = read_built_in_metrics(metrics);
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(readings.data()),
                                   readings.size() * sizeof(MetricReading));
}

PyObject* measure_since(PyObject*, PyObject* token) {
  if (!PyBytes_Check(token)) return PyErr_Format(PyExc_TypeError, "needs the result of start_measuring");
  MetricReadings starts(PyBytes_GET_SIZE(token) / sizeof(MetricReading));
  std::copy_n(PyBytes_AS_STRING(token), starts.size() * sizeof(MetricReading),
              reinterpret_cast<char*>(starts.data()));
  MetricSet metrics = 0;
  for (const MetricReading& start : starts) metrics |= MetricSet{1} << (start.metric & (kMaxMetrics - 1));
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

PyObject* set_usage_of_children(PyObject*, PyObject* children) {
  count_usage_of_children(children == Py_True);
  Py_RETURN_NONE;
}

}  // namespace proflens

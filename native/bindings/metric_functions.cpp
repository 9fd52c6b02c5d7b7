#include "bindings/metric_functions.h"

#include "cpython/session.h"

namespace proflens {
namespace {

PyObject* custom_metric_reader = nullptr;

}  // namespace

bool read_custom_metric(int metric, double& value) {
  if (!custom_metric_reader) return false;
  CallingOut calling_out;
  RecorderLock lock;  // held already; this shows the sanitizer where it may be given up
  Ref result(PyObject_CallFunction(custom_metric_reader, "i", metric));
  value = result ? PyFloat_AsDouble(result) : 0;
  return !PyErr_Occurred();
}

PyObject* set_custom_metric_reader(PyObject*, PyObject* reader) {
  RecorderLock lock;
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

}  // namespace proflens

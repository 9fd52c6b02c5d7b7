// The functions behind src/proflens/recorder/components.py. _native.pyi describes each.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

PyObject* list_metrics(PyObject* module, PyObject*);
PyObject* set_custom_metric_reader(PyObject* module, PyObject* reader);

// Asks that reader. False if there is none, or it fails.
bool read_custom_metric(int metric, double& value);

}  // namespace proflens

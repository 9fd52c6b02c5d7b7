// The functions behind src/proflens/recorder/wrappers.py and probes/collectives.py.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

PyObject* hook_wrappers(PyObject* module, PyObject* family);
PyObject* mpi_is_unknown(PyObject* module, PyObject*);
PyObject* run_collective(PyObject* module, PyObject* const* arguments, Py_ssize_t count);

}  // namespace proflens

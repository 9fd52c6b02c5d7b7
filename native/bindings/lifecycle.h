// Tells Python of the endings that `atexit` misses. src/proflens/recorder/_native.pyi describes each
// function.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

PyObject* watch_endings(PyObject*, PyObject* arguments);
PyObject* when_file_changes(PyObject*, PyObject* arguments);
PyObject* checkpoint_soon(PyObject*, PyObject*);

}  // namespace proflens

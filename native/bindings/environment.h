// src/proflens/recorder/_native.pyi describes this function.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

PyObject* put_changing_variable(PyObject*, PyObject* entry);

}  // namespace proflens

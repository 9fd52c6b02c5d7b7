// The functions behind the GPU probes. _native.pyi describes each.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

bool add_gpu_functions(PyObject* module);  // false with an exception set

}  // namespace proflens

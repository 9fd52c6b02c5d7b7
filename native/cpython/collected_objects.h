// The objects that the garbage collector follows.
#pragma once

#include <functional>

#include "cpython/interpreter.h"

namespace proflens {

// Goes on while `visit` returns true. It needs the GIL, and `visit` must neither make nor free an object.
void each_collected_object(const std::function<bool(PyObject*)>& visit);

}  // namespace proflens

// CPython's private headers, which are written for C.
#pragma once

#include "cpython/interpreter.h"

#define Py_BUILD_CORE
#undef HAVE_STD_ATOMIC  // C++17 has no <stdatomic.h>; the compiler's built-ins have the same layout
#undef _PyGC_FINALIZED
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#include <internal/pycore_context.h>
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_moduleobject.h>
#include <internal/pycore_runtime.h>
#ifdef Py_GIL_DISABLED
#include <internal/pycore_pystate.h>
#endif
#pragma GCC diagnostic pop
#undef Py_BUILD_CORE

// The address of a field, in a struct that may be in another process.
#define PROFLENS_FIELD(address, type, field) (uintptr_t(address) + offsetof(type, field))

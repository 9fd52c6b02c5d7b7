// The starts of CPython's private iterators.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

struct RangeIterator {
  PyObject base;
#if PY_MINOR_VERSION >= 12
  long next, step, left;
#else
  long index, start, step, length;
#endif
};

// Of a list, a tuple, a string, bytes, or anything that is iterated by its items.
struct SequenceIterator {
  PyObject base;
  Py_ssize_t index;
  PyObject* sequence;  // null once it is exhausted
};

struct Enumerate {
  PyObject base;
  Py_ssize_t index;
};

// Of a dict or a set.
struct TableIterator {
  PyObject base;
  PyObject* table;
  Py_ssize_t used, position;
};

struct Zip {
  PyObject base;
  Py_ssize_t count;
  PyObject* iterators;  // a tuple
};

struct Map {
  PyObject base;
  PyObject* iterators;  // a tuple
};

}  // namespace proflens

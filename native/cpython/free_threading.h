// What stands in for the GIL in a free-threaded build. With a GIL, all of it is nothing.
#pragma once

#include <atomic>

#include "cpython/interpreter.h"

namespace proflens {

#ifdef Py_GIL_DISABLED

// A variable that is read or changed with no lock but the GIL.
template <typename T>
using UnderGil = std::atomic<T>;

// Like the GIL, it nests, and is given up whenever its thread blocks. That can be inside any call of the C API
// that meets another thread, such as dropping a shared object.
class ObjectLock {
 public:
  explicit ObjectLock(PyObject* object) { PyCriticalSection_Begin(&section_, object); }
  ~ObjectLock() { PyCriticalSection_End(&section_); }
  ObjectLock(const ObjectLock&) = delete;

 private:
  PyCriticalSection section_;
};

// Guards all of the recorder's own state that is said to need the GIL. Only an object's mutex is used.
class RecorderLock : ObjectLock {
 public:
  RecorderLock() : ObjectLock(owner_) {}
  // The mutex may have been handed to a thread that the child does not have.
  static void reset_after_fork() { owner_ = new PyObject{}; }

 private:
  static inline PyObject* owner_ = new PyObject{};
};

#else

template <typename T>
using UnderGil = T;

struct ObjectLock {
  explicit ObjectLock(PyObject*) {}
};

struct RecorderLock {
  RecorderLock() {}
  static void reset_after_fork() {}
};

#endif

}  // namespace proflens

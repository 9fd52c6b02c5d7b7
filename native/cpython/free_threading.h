// What stands in for the GIL in a free-threaded build. With a GIL, all of it is nothing.
#pragma once

#include <atomic>

#include "cpython/interpreter.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace proflens {

#ifdef Py_GIL_DISABLED

// A variable that is read or changed with no lock but the GIL.
template <typename T>
using UnderGil = std::atomic<T>;

// Like the GIL, it nests, and is given up whenever its thread blocks. That can be inside any call of the C
// API that meets another thread, such as dropping a shared object.
class ObjectLock {
 public:
  explicit ObjectLock(PyObject* object) : object_(object) {
    note_release(outer_);
    PyCriticalSection_Begin(&section_, object);
    note_taking(this);
  }
  ~ObjectLock() {
    note_release(this);
    PyCriticalSection_End(&section_);
    note_taking(outer_);
  }
  ObjectLock(const ObjectLock&) = delete;

 private:
  // The sanitizer does not see the locks of an interpreter that was built without it.
#ifdef __SANITIZE_THREAD__
  static void note_release(ObjectLock* lock) { lock ? __tsan_release(lock->object_) : void(); }
  static void note_taking(ObjectLock* lock) { (innermost_ = lock) ? __tsan_acquire(lock->object_) : void(); }
  static inline PROFLENS_THREAD_LOCAL ObjectLock* innermost_;
  ObjectLock* const outer_ = innermost_;
#else
  static void note_release(ObjectLock*) {}
  static void note_taking(ObjectLock*) {}
  static constexpr ObjectLock* outer_ = nullptr;
#endif

  PyObject* const object_;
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

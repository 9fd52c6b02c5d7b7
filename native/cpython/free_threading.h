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
//
// A mutex can be handed to a waiting thread that then never runs: one that a forked child lacks, or a daemon
// at exit. So these are not the objects' own, which could not be renewed.
class ObjectLock {
 public:
  explicit ObjectLock(const PyObject* object)
      : ObjectLock(mutexes_[(uintptr_t(object) * 0x9e3779b97f4a7c15u >> 32) % kShared]) {}
  ~ObjectLock() {
    note_release(this);
    if (is_needed_) PyCriticalSection_End(&section_);
    note_taking(outer_);
  }
  ObjectLock(const ObjectLock&) = delete;

  static void reset_after_fork() { mutexes_ = new Mutex[kShared + 1](); }

 protected:
  struct Mutex {
    PyObject owner;    // only its mutex is used
    char padding[32];  // to a cache line
  };

  explicit ObjectLock(Mutex& mutex) : mutex_(mutex) {
    note_release(outer_);
    if (is_needed_) PyCriticalSection_Begin(&section_, &mutex.owner);
    note_taking(this);
  }

  static constexpr size_t kShared = 255;  // among all objects; one more is the recorder's
  static inline Mutex* mutexes_ = new Mutex[kShared + 1]();

 private:
  // The sanitizer does not see the locks of an interpreter that was built without it.
#ifdef __SANITIZE_THREAD__
  static void note_release(ObjectLock* lock) { lock ? __tsan_release(&lock->mutex_) : void(); }
  static void note_taking(ObjectLock* lock) { (innermost_ = lock) ? __tsan_acquire(&lock->mutex_) : void(); }
  static inline PROFLENS_THREAD_LOCAL ObjectLock* innermost_;
  ObjectLock* const outer_ = innermost_;
#else
  static void note_release(ObjectLock*) {}
  static void note_taking(ObjectLock*) {}
  static constexpr ObjectLock* outer_ = nullptr;
#endif

  Mutex& mutex_;
  const bool is_needed_ = !Py_IsFinalizing();  // from then on, only one thread runs
  PyCriticalSection section_;
};

// Guards all of the recorder's own state that is said to need the GIL.
struct RecorderLock : ObjectLock {
  RecorderLock() : ObjectLock(mutexes_[kShared]) {}
};

#else

template <typename T>
using UnderGil = T;

struct ObjectLock {
  explicit ObjectLock(const PyObject*) {}
  static void reset_after_fork() {}
};

struct RecorderLock {
  RecorderLock() {}
};

#endif

}  // namespace proflens

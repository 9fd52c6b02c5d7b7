// The interpreter's lock, seen from native code that may or may not hold it.
#pragma once

#include "cpython/interpreter.h"

namespace proflens {

// Keeps other threads from running Python code while it lives, if that takes no waiting: either this thread
// has the GIL, or nobody has and nobody can take it. It does not make the C API usable.
class PythonPause {
 public:
  explicit PythonPause(const PyThreadState* thread);  // the caller's; null if it runs no Python code
  ~PythonPause();
  PythonPause(const PythonPause&) = delete;
  bool holds() const { return has_gil_ || mutex_; }

 private:
  bool has_gil_;
  pthread_mutex_t* mutex_ = nullptr;
};

// Before 3.13, a thread that adds a pending call works out for itself whether the interpreter must break
// off. That leaves out the main thread's calls and signals, so this puts them back.
void interrupt_main_thread();

// While it lives, other threads do not make this one hand over the GIL, which it must hold.
class GilKeeper {
 public:
  GilKeeper();
  ~GilKeeper();
  GilKeeper(const GilKeeper&) = delete;

 private:
  static constexpr unsigned long kLongInterval = 500'001;  // microseconds
  unsigned long interval_;
};

// From any thread, without the GIL. The main thread makes the call soon, even if it never releases the GIL.
void call_on_main_thread(int (*function)(void*), void* argument);

}  // namespace proflens

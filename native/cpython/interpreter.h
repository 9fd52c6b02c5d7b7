// What differs between CPython versions, apart from the engines, and small helpers for its C API.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string_view>
#include <utility>

#include "profile/threads.h"
#include "support/own_heap.h"

#if defined(Py_GIL_DISABLED) && PY_MINOR_VERSION < 14
#error "proflens needs a free-threaded Python to be 3.14 or later."
#endif

#define PROFLENS_MONITORING (PY_VERSION_HEX >= 0x030C0000)

namespace proflens {

// Such a build only samples: it does not trace, look at variables or follow torch. See free_threading.h.
#ifdef Py_GIL_DISABLED
constexpr bool kFreeThreaded = true;
#else
constexpr bool kFreeThreaded = false;
#endif

PROFLENS_INLINE PyThreadState* this_python_thread() {
#if PY_VERSION_HEX >= 0x030D0000
  return PyThreadState_GetUnchecked();
#else
  return _PyThreadState_UncheckedGet();
#endif
}

PROFLENS_INLINE const void* running_frame(const PyThreadState* thread) {
#if PY_VERSION_HEX >= 0x030D0000
  return thread->current_frame;
#else
  return thread->cframe->current_frame;
#endif
}

// Each greenlet has a data stack of its own, so its first chunk names it.
PROFLENS_INLINE const void* running_greenlet(const PyThreadState* thread) {
  const _PyStackChunk* chunk = thread->datastack_chunk;
  while (chunk && chunk->previous) chunk = chunk->previous;
  return chunk;
}

// An asyncio task runs each of its steps inside its own context. Null outside any.
const void* running_task(const PyThreadState* thread);
bool task_is_running(const void* task);
const void* task_around(const void* task);
bool thread_runs_python();

// Owns one reference.
class Ref {
 public:
  explicit Ref(PyObject* object = nullptr) : object_(object) {}
  static Ref borrow(PyObject* object) { return Ref(Py_XNewRef(object)); }
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  operator PyObject*() const { return object_; }
  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_;
};

// While it lives, the C API can be used in the middle of an event: the program's pending exception is
// put aside, ours are dropped, no finalizer runs and no allocation is charged to the program. The collector's
// switch is left alone where other threads would see it.
class PythonStateGuard {
 public:
  PythonStateGuard() : collecting_(!kFreeThreaded && PyGC_Disable()) {
    PyErr_Fetch(&type_, &value_, &traceback_);
  }
  ~PythonStateGuard() {
    PyErr_Restore(type_, value_, traceback_);
    if (collecting_) PyGC_Enable();
  }
  PythonStateGuard(const PythonStateGuard&) = delete;

 private:
  RecursionGuard recursion_guard_;
  PyObject *type_, *value_, *traceback_;
  bool collecting_;
};

// UTF-8, with lone surrogates passed through. Empty for anything but a string.
Text text_of(PyObject* string);
Text file_system_text_of(PyObject* string);

inline bool is_named(PyObject* string, const char* name) {
  return PyUnicode_CompareWithASCIIString(string, name) == 0;
}

// By an interned name: the cache of type attributes would keep any other, and free it in the program's sight.
inline Ref attribute_of(PyObject* object, const char* name) {
  Ref interned(PyUnicode_InternFromString(name));
  return Ref(interned ? PyObject_GetAttr(object, interned) : nullptr);
}

template <typename... Arguments>
Ref call_method(PyObject* object, const char* name, const char* format, Arguments... arguments) {
  Ref bound = attribute_of(object, name);
  return Ref(bound ? PyObject_CallFunction(bound, format, arguments...) : nullptr);
}

// An attribute of a module that is already loaded, found without running any code. Borrowed, or null.
PyObject* loaded_attribute(const char* module, const char* name);

// Calls visit(frame, code) for the thread's running frames, innermost first, while it returns true.
template <typename Visit>
void each_running_frame(PyThreadState* thread, Visit visit) {
  Ref frame(reinterpret_cast<PyObject*>(PyThreadState_GetFrame(thread)));
  while (auto* current = reinterpret_cast<PyFrameObject*>(frame.get())) {
    Ref code(reinterpret_cast<PyObject*>(PyFrame_GetCode(current)));
    if (!visit(current, reinterpret_cast<PyCodeObject*>(code.get()))) return;
    frame = Ref(reinterpret_cast<PyObject*>(PyFrame_GetBack(current)));
  }
}

// Calls visit(first offset, end offset, line or -1) for each stretch of bytecode.
template <typename Visit>
void each_line_range(PyCodeObject* code, Visit visit) {
  Ref ranges = call_method(reinterpret_cast<PyObject*>(code), "co_lines", nullptr);
  while (Ref range{ranges ? PyIter_Next(ranges) : nullptr}) {
    auto number = [&](int index) {
      PyObject* item = PyTuple_GET_ITEM(range.get(), index);
      return item == Py_None ? -1 : int(PyLong_AsLong(item));
    };
    visit(number(0), number(1), number(2));
  }
}

}  // namespace proflens

// Searches of the whole heap, for holders that no variable of the user's leads to.
//
// They read the collector's lists and keep only what they find, so they take little memory, and none of them
// changes an object or runs Python code. Each needs the GIL. _native.pyi describes the functions.
#pragma once

#include "cpython/frame_slots.h"

namespace proflens {

class Session;

PyObject* measure_containers(PyObject*, PyObject*);
PyObject* grown_containers(PyObject*, PyObject* measured);
PyObject* slice_of(PyObject*, PyObject* arguments);
PyObject* trace_back(PyObject*, PyObject* arguments);
PyObject* weigh(Session& session, PyObject* arguments);

// Calls visit(child) for each object that this one refers to.
template <typename Visit>
void each_child(PyObject* object, Visit visit) {
  if (!PyObject_IS_GC(object) || !Py_TYPE(object)->tp_traverse) return;
  Py_TYPE(object)->tp_traverse(
      object, [](PyObject* child, void* visit) { return (*static_cast<Visit*>(visit))(child), 0; }, &visit);
}

// Every thread but the calling one, which holds the GIL.
template <typename Visit>
void each_other_thread(Visit visit) {
  PyThreadState* own = this_python_thread();
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(own->interp); thread;
       thread = PyThreadState_Next(thread)) {
#if PY_MINOR_VERSION == 11
    if (!thread->cframe) continue;  // a state is listed before it is filled in, and without the GIL
#endif
    if (thread != own) visit(thread);
  }
}

// Each thread's innermost comes first.
template <typename Visit>
void each_frame_of_others(Visit visit) {
  each_other_thread([&](const PyThreadState* thread) {
    for (RunningFrame frame = RunningFrame::innermost(thread); frame; frame = frame.caller()) visit(frame);
  });
}

}  // namespace proflens

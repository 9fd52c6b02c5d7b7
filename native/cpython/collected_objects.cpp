#include "cpython/collected_objects.h"

#include "cpython/internals.h"

namespace proflens {

void each_collected_object(const std::function<bool(PyObject*)>& visit) {
#if PY_MINOR_VERSION >= 12
  using Visit = const std::function<bool(PyObject*)>;
  PyUnstable_GC_VisitObjects(
      [](PyObject* object, void* visit) -> int { return (*static_cast<Visit*>(visit))(object); },
      const_cast<void*>(static_cast<const void*>(&visit)));
#else
  auto visit_all = [&](PyGC_Head& head) {
    for (PyGC_Head* at = _PyGCHead_NEXT(&head); at != &head; at = _PyGCHead_NEXT(at)) {
      if (!visit(reinterpret_cast<PyObject*>(at + 1))) return false;
    }
    return true;
  };
  auto& state = this_python_thread()->interp->gc;
  for (gc_generation& generation : state.generations) {
    if (!visit_all(generation.head)) return;
  }
  visit_all(state.permanent_generation.head);
#endif
}

}  // namespace proflens

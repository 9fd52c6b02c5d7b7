#include "python/releases.h"

#include "core/departure.h"
#include "python/frame_slots.h"
#include "python/session.h"

namespace proflens {
namespace {

// A real dict, since a debugger that gets the return event after us may fill it.
struct Herald {
  PyDictObject dict;
  Departure* departures;  // one for each session
  int count;
};

// Several are out at once only while finalizers run. A frame that is never cleared loses its own.
constexpr int kMostHeralds = 64;

PyTypeObject herald_type{PyVarObject_HEAD_INIT(nullptr, 0) "proflens.Locals", sizeof(Herald)};
Herald* spare[kMostHeralds];
int spare_count = 0, made = 0;

void on_release(PyObject* object) {
  auto* herald = reinterpret_cast<Herald*>(object);
  Departure* departures = herald->departures;
  if (!departures) return PyDict_Type.tp_dealloc(object);  // a debugger's copy
  int count = herald->count;
  bool was_filled = PyDict_GET_SIZE(object) > 0;
  PyObject_GC_UnTrack(object);
  if (was_filled) PyDict_Type.tp_dealloc(object);
  for (Departure* departure = departures; departure < departures + count; ++departure) {
    Session::each([&](Session& session) { departure->finish(*session.recording); });
  }
  if (!was_filled) return void(spare[spare_count++] = herald);
  delete[] departures;
  --made;
}

// It is never tracked, so that it neither shows in the garbage collector's lists nor starts a collection.
__attribute__((noinline)) PyObject* make_herald() {
  if (made == kMostHeralds || PyErr_Occurred()) return nullptr;
  Unseen unseen;
  int collects = PyGC_Disable();
  if (!herald_type.tp_base) {
    herald_type.tp_base = &PyDict_Type;
    herald_type.tp_dealloc = on_release;
  }
  Ref nothing(PyType_Ready(&herald_type) == 0 ? PyTuple_New(0) : nullptr);
  PyObject* object = nothing ? PyDict_Type.tp_new(&herald_type, nothing, nullptr) : nullptr;
  if (collects) PyGC_Enable();
  if (!object) return PyErr_Clear(), nullptr;
  PyObject_GC_UnTrack(object);
  reinterpret_cast<Herald*>(object)->departures = new Departure[kMaxRecordings];
  ++made;
  return object;
}

Herald* herald_in(PyObject*& slot) {
  if (slot) return Py_IS_TYPE(slot, &herald_type) ? reinterpret_cast<Herald*>(slot) : nullptr;
  slot = spare_count ? PyObject_Init(reinterpret_cast<PyObject*>(spare[--spare_count]), &herald_type)
                     : make_herald();
  auto* herald = reinterpret_cast<Herald*>(slot);
  if (herald) herald->count = 0;
  return herald;
}

}  // namespace

bool leave_with_variables(Recording& recording, Track& track, const void* frame, Ticks time) {
  PyObject** slot = last_released_slot(frame);
  Herald* herald = slot ? herald_in(*slot) : nullptr;
  if (!herald || herald->count == kMaxRecordings) return false;
  herald->departures[herald->count++].begin(recording, track, frame, time);
  return true;
}

}  // namespace proflens

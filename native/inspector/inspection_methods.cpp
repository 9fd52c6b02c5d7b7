// What the memory probe asks of the frames and the tracker. _native.pyi describes each method.
#include "cpython/frame_slots.h"
#include "cpython/session.h"
#include "inspector/inspection_scheduler.h"

namespace proflens {
namespace {

constexpr int kMostFrames = 64;

using Address = unsigned long long;
using Count = long long;

template <typename Items, typename Build>
PyObject* list_of(const Items& items, Build build) {
  Ref list(PyList_New(0));
  for (const auto& item : items) {
    Ref row(list ? build(item) : nullptr);
    if (!row || PyList_Append(list, row) != 0) return nullptr;
  }
  return list.release();
}

template <typename Number>
std::vector<Number> numbers_in(PyObject* sequence) {
  std::vector<Number> numbers;
  for (Py_ssize_t index = 0; index < PySequence_Fast_GET_SIZE(sequence); ++index) {
    numbers.push_back(PyLong_AsLongLong(PySequence_Fast_GET_ITEM(sequence, index)));
  }
  return numbers;
}

AllocationTracker& tracker_of(Session& session) { return *session.recording->tracker; }

PyObject* row_of(Session& session, const LiveBlock& block) {
  return Py_BuildValue("KiLK", Address(block.address), tracker_of(session).counters(block.device).gpu.get(),
                       Count(block.size), Address(block.serial));
}

PyObject* path_of(Session& session, const Function& function) {
  const Text& path = session.recording->sources[function.source - 1].path;
  return PyUnicode_DecodeFSDefaultAndSize(path.data(), path.size());
}

}  // namespace

PyObject* look_with(Session& session, PyObject* arguments) {
  PyObject* probe;
  if (!PyArg_ParseTuple(arguments, "O", &probe)) return nullptr;
  if (probe != Py_None && !session.inspector && session.recording->tracker) {
    session.inspector = std::make_unique<InspectionScheduler>(session, probe);
  } else if (probe == Py_None && session.inspector) {  // it stays, since another thread may be inside it
    session.inspector->probe = Ref();
    session.inspector->watching = false;
    session.update_polling();
  }
  Py_RETURN_NONE;
}

PyObject* watch_lines(Session& session, PyObject* arguments) {
  int on;
  if (!PyArg_ParseTuple(arguments, "p", &on)) return nullptr;
  bool before = std::exchange(session.inspector->watching, on);
  session.update_polling();
  return PyBool_FromLong(before);
}

PyObject* running_frames(Session& session, PyObject*) {
  std::vector<std::pair<RunningFrame, const Function*>> frames;
  RunningFrame frame = RunningFrame::innermost(this_python_thread());
  for (; frame && frames.size() < kMostFrames; frame = frame.caller()) {
    // Never measured. From 3.13 this includes the shim below an __init__, whose code is read-only.
    if (!frame.code()->co_extra) continue;
    const CodeInfo& info = info_of(frame.code());
    const Function* function =
        session.measures_lines_of(info) ? info.uses[session.recording->slot()].function : nullptr;
    if (function) frames.emplace_back(frame, function);
  }
  std::reverse(frames.begin(), frames.end());
  return list_of(frames, [&](auto& measured) {
    auto& [frame, function] = measured;
    return Py_BuildValue("KONiON", Address(frame.address()), frame.code(), path_of(session, *function),
                         frame.line(), frame.globals(), frame.variables());
  });
}

PyObject* frame_variable(Session&, PyObject* arguments) {
  Address address;
  PyObject *code, *name;
  if (!PyArg_ParseTuple(arguments, "KOU", &address, &code, &name)) return nullptr;
  RunningFrame frame = RunningFrame::at(this_python_thread(), reinterpret_cast<void*>(address));
  bool same = frame && reinterpret_cast<PyObject*>(frame.code()) == code;
  PyObject* value = same ? frame.variable(name) : nullptr;
  return Py_NewRef(value ? value : Py_None);
}

PyObject* find_blocks(Session& session, PyObject* arguments) {
  PyObject* addresses;
  if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &addresses)) return nullptr;
  std::vector<LiveBlock> found;
  for (uintptr_t address : numbers_in<uintptr_t>(addresses)) {
    LiveBlock block;
    if (tracker_of(session).look_up(address, block) && block.size >= kLargeSize) found.push_back(block);
  }
  if (PyErr_Occurred()) return nullptr;
  return list_of(found, [&](const LiveBlock& block) { return row_of(session, block); });
}

PyObject* blocks_born_after(Session& session, PyObject* arguments) {
  Address serial;
  unsigned line;
  Py_ssize_t most;
  if (!PyArg_ParseTuple(arguments, "KIn", &serial, &line, &most)) return nullptr;
  std::vector<LiveBlock> found = tracker_of(session).born_after(serial, line);
  std::sort(found.begin(), found.end(), [](auto& one, auto& other) { return one.serial > other.serial; });
  found.resize(std::min<size_t>(found.size(), most));
  return list_of(found, [&](const LiveBlock& block) { return row_of(session, block); });
}

PyObject* name_blocks(Session& session, PyObject* arguments) {
  PyObject* rows;
  if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &rows)) return nullptr;
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(rows); ++index) {
    Address address;
    PyObject *name, *dtype, *shape;
    if (!PyArg_ParseTuple(PyList_GET_ITEM(rows, index), "KUUO!", &address, &name, &dtype, &PyTuple_Type,
                          &shape))
      return nullptr;
    std::vector<int64_t> sizes = numbers_in<int64_t>(shape);
    if (PyErr_Occurred()) return nullptr;
    tracker_of(session).name(address, text_of(name), text_of(dtype), sizes);
  }
  Py_RETURN_NONE;
}

PyObject* turn_stretch(Session& session, PyObject* arguments) {
  PyObject* addresses;
  if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &addresses)) return nullptr;
  std::vector<uintptr_t> watched = numbers_in<uintptr_t>(addresses);
  if (PyErr_Occurred()) return nullptr;
  session.inspector->watches_blocks = !watched.empty();
  AllocationTracker& tracker = tracker_of(session);
  uint32_t line = this_thread().counters[session.recording->slot()].line;
  return list_of(tracker.turn_stretch(watched, line), [&](const PeakInterval& stretch) {
    return Py_BuildValue("iLIK", tracker.counters(stretch.device).gpu.get(), Count(stretch.high),
                         stretch.line, Address(stretch.freed));
  });
}

PyObject* bound_peak(Session& session, PyObject* arguments) {
  int gpu;
  Count bound;
  if (!PyArg_ParseTuple(arguments, "iL", &gpu, &bound)) return nullptr;
  for (int device = 0; device < tracker_of(session).devices(); ++device) {
    if (tracker_of(session).counters(device).gpu == gpu) session.inspector->bounds[device] = bound;
  }
  Py_RETURN_NONE;
}

PyObject* loop_verdict(Session& session, PyObject* arguments) {
  unsigned line;
  if (!PyArg_ParseTuple(arguments, "I", &line)) return nullptr;
  auto found = session.inspector->loops.find(line);
  if (found == session.inspector->loops.end())
    return PyErr_Format(PyExc_KeyError, "no loop at line %u", line);
  const LoopSamples& samples = found->second.samples;
  const char* signals[] = {"blocks", "resized", "small"};
  PyObject* rises = list_of(samples.rises(), [&](const Rise& rise) {
    return Py_BuildValue("siId", signals[int(rise.signal)],
                         tracker_of(session).counters(rise.device).gpu.get(), rise.line, rise.bytes_per_pass);
  });
  return Py_BuildValue("LNKN", Count(found->second.line->hits), PyBool_FromLong(found->second.is_call),
                       Address(samples.first_serial()), rises);
}

PyObject* place_of_line(Session& session, PyObject* arguments) {
  unsigned id;
  if (!PyArg_ParseTuple(arguments, "I", &id)) return nullptr;
  Recording& recording = *session.recording;
  if (!id || id > recording.lines.size()) return Py_BuildValue("OO", Py_None, Py_None);
  const Line& line = recording.lines[id - 1];
  return Py_BuildValue("Ni", path_of(session, recording.functions[line.function - 1]), line.number);
}

PyObject* payload_address(PyObject*, PyObject* object) {
  const void* address = nullptr;
  if (PyBytes_CheckExact(object) || PyUnicode_CheckExact(object)) address = object;
  if (PyList_Check(object)) address = reinterpret_cast<PyListObject*>(object)->ob_item;
  if (PyDict_Check(object)) address = reinterpret_cast<PyDictObject*>(object)->ma_keys;
  if (PyAnySet_Check(object)) address = reinterpret_cast<PySetObject*>(object)->table;
#if PY_MINOR_VERSION >= 15
  if (PyByteArray_Check(object)) address = reinterpret_cast<PyByteArrayObject*>(object)->ob_bytes_object;
#else
  if (PyByteArray_Check(object)) address = reinterpret_cast<PyByteArrayObject*>(object)->ob_bytes;
#endif
  return PyLong_FromVoidPtr(const_cast<void*>(address));
}

PyObject* count_words(PyObject*, PyObject* arguments) {
  Address address, value;
  int count;
  if (!PyArg_ParseTuple(arguments, "KiK", &address, &count, &value)) return nullptr;
  auto* words = reinterpret_cast<const uintptr_t*>(address);
  return PyLong_FromLong(std::count(words, words + count, value));
}

}  // namespace proflens

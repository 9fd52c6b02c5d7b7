// What the memory probe asks of the frames and the tracker. _native.pyi describes each method.
#include <unistd.h>

#include <list>

#include "cpython/frame_slots.h"
#include "cpython/object_sampler.h"
#include "cpython/python_heap.h"
#include "cpython/session.h"
#include "hooks/allocators.h"
#include "inspector/heap_scan.h"
#include "inspector/inspection_scheduler.h"
#include "platform/patcher.h"

namespace proflens {
namespace {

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
  return Py_BuildValue("KiLKI", Address(block.address), tracker_of(session).counters(block.device).gpu.get(),
                       Count(block.size), Address(block.serial), block.line);
}

PyObject* path_of(Session& session, const Function& function) {
  const Text& path = session.recording->sources[function.source - 1].path;
  return PyUnicode_DecodeFSDefaultAndSize(path.data(), path.size());
}

PyObject* string_of(const Text& text) {
  return PyUnicode_DecodeUTF8(text.data(), text.size(), "surrogatepass");
}

PyObject* place_of(Session& session, uint32_t id) {
  Recording& recording = *session.recording;
  if (!id || id > recording.lines.size()) return Py_BuildValue("OO", Py_None, Py_None);
  const Line& line = recording.lines[id - 1];
  return Py_BuildValue("Ni", path_of(session, recording.functions[line.function - 1]), line.number);
}

PyObject* row_of(Session& session, const Variable& variable) {
  const Function& function = session.recording->functions[variable.function - 1];
  const Text& name = session.recording->labels[function.label - 1].name;
  return Py_BuildValue("{sN si sN si sN sN}", "file", path_of(session, function), "function_line",
                       function.first_line, "function", string_of(name.substr(name.rfind('.') + 1)), "line",
                       variable.line, "name", string_of(variable.name), "settled",
                       PyBool_FromLong(variable.settled));
}

PyObject* row_of(Session& session, const Owned& block) {
  PyObject* owners =
      list_of(block.owners, [&](const Variable& variable) { return row_of(session, variable); });
  return Py_BuildValue("{sL sN}", "bytes", Count(block.size), "variables", owners);
}

PyObject* row_of(RunningFrame frame) {
  std::vector<std::pair<PyObject*, PyObject*>> variables;
  frame.each_variable(true, [&](PyObject* name, Slot slot) {
    if (Py_REFCNT(slot.value)) variables.push_back({name, slot.value});
  });
  PyObject* rows = list_of(variables, [](auto& row) { return PyTuple_Pack(2, row.first, row.second); });
  return Py_BuildValue("KOON", Address(frame.address()), frame.code(), frame.globals(), rows);
}

// glibc's free chunks, without the top of its heap, which it can give back.
int64_t holes_in_c_heap() {
  struct Figures {  // `mallinfo2`, from glibc 2.33
    size_t earlier[8], free, at_top;
  };
  static auto* read = reinterpret_cast<Figures (*)()>(find_definition("mallinfo2"));
  Figures figures = read ? read() : Figures{};
  return figures.free - figures.at_top;
}

// The structures of Arrow's C stream interface, as far as they are used.
struct ArrowArray {
  int64_t length, null_count, offset, buffer_count, child_count;
  const void** buffers;
  ArrowArray **children, *dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowStream {
  void* get_schema;
  int (*get_next)(ArrowStream*, ArrowArray*);
};

void add_buffers(const ArrowArray& array, std::vector<const void*>& found) {
  std::copy_if(array.buffers, array.buffers + array.buffer_count, back_inserter(found),
               [](auto* buffer) { return buffer; });
  for (int64_t index = 0; index < array.child_count; ++index) add_buffers(*array.children[index], found);
}

}  // namespace

PyObject* look_with(Session& session, PyObject* arguments) {
  PyObject* probe;
  if (!PyArg_ParseTuple(arguments, "O", &probe)) return nullptr;
  if (probe != Py_None && !session.inspector && session.recording->tracker) {
    session.inspector = std::make_unique<InspectionScheduler>(session, probe);
  } else if (probe == Py_None && session.inspector) {
    session.inspector->detach();
  }
  Py_RETURN_NONE;
}

PyObject* finish_looks(Session& session, PyObject*) {
  std::vector<std::tuple<int, const std::vector<Owned>*, int64_t, uint32_t>> rows;
  if (session.inspector) session.inspector->finish();
  for (int device = 0; session.inspector && device < tracker_of(session).devices(); ++device) {
    const Highs& highs = session.inspector->peaks.highs[device];
    if (highs.levels.empty() || highs.levels.rbegin()->first.empty()) continue;  // nothing was ever owned
    for (auto& [owned, high] : highs.levels) {
      if (high.first >= highs.bound) rows.push_back({device, &owned, high.first, high.second});
    }
  }
  return list_of(rows, [&](auto& row) {
    auto [device, owned, level, line] = row;
    return Py_BuildValue("iLNN", tracker_of(session).counters(device).gpu.get(), Count(level),
                         place_of(session, line),
                         list_of(*owned, [&](const Owned& block) { return row_of(session, block); }));
  });
}

PyObject* watch_lines(Session& session, PyObject* arguments) {
  int on;
  if (!PyArg_ParseTuple(arguments, "p", &on)) return nullptr;
  bool before = std::exchange(session.inspector->watching, on);
  session.inspector->watched_thread = session.inspector->parked_thread;
  session.update_polling();
  return PyBool_FromLong(before);
}

PyObject* running_frames(Session& session, PyObject*) {
  return list_of(session.inspector->parked_frames,
                 [](const UserFrame& user) { return row_of(RunningFrame(user.address)); });
}

PyObject* all_frames(PyObject*, PyObject*) {
  std::vector<RunningFrame> frames;
  each_frame_of_others([&](RunningFrame frame) { frames.push_back(frame); });
  std::reverse(frames.begin(), frames.end());
  return list_of(frames, [](RunningFrame frame) { return row_of(frame); });
}

PyObject* globals_of_other_threads(Session& session, PyObject*) {
  std::vector<PyObject*> found;
  each_other_thread([&](const PyThreadState* thread) {
    RunningFrame frame = RunningFrame::innermost(thread);
    if (frame && thread != session.inspector->parked_thread) found.push_back(frame.globals());
  });
  return list_of(found, [](PyObject* names) { return Py_NewRef(names); });
}

PyObject* sole_variables(Session& session, PyObject*) {
  std::vector<std::pair<PyObject*, Variable>> found;
  for (const UserFrame& user : session.inspector->parked_frames) {
    RunningFrame frame(user.address);
    if (!(frame.code()->co_flags & CO_OPTIMIZED) && !is_script(frame)) continue;
    frame.each_variable(true, [&](PyObject* name, Slot slot) {
      if (slot.hold != 1 || !is_explained({slot.value, 1})) return;
      found.push_back({slot.value, {user.function->id, user.line->number, false}});
      append_utf8(found.back().second.name, name);
    });
  }
  return list_of(
      found, [&](auto& row) { return Py_BuildValue("KN", Address(row.first), row_of(session, row.second)); });
}

PyObject* start_object_samples(Session& session, PyObject*) {
  return PyBool_FromLong(start_sampling_objects(*session.recording));
}

PyObject* pause_object_samples(Session&, PyObject*) { return pause_sampling_objects(), Py_NewRef(Py_None); }

PyObject* take_object_samples(Session& session, PyObject*) {
  return list_of(stop_sampling_objects(session.recording.get()),
                 [](auto& row) { return Py_BuildValue("IL", row.first, Count(row.second)); });
}

PyObject* frame_variable(Session& session, PyObject* arguments) {
  Address address;
  PyObject *code, *name;
  if (!PyArg_ParseTuple(arguments, "KOU", &address, &code, &name)) return nullptr;
  if (!session.inspector->parked_thread) Py_RETURN_NONE;
  RunningFrame frame = RunningFrame::at(session.inspector->parked_thread, reinterpret_cast<void*>(address));
  bool same = frame && reinterpret_cast<PyObject*>(frame.code()) == code;
  PyObject* value = same ? frame.variable(name) : nullptr;
  return Py_NewRef(value ? value : Py_None);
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

PyObject* is_public_key(Session& session, PyObject* key) {
  CollectorLock lock;
  return PyBool_FromLong(session.inspector->peaks.keys.has(key));
}

PyObject* loop_verdict(Session& session, PyObject* arguments) {
  unsigned number;
  if (!PyArg_ParseTuple(arguments, "I", &number)) return nullptr;
  PythonStateGuard no_collection_under_the_lock;
  CollectorLock lock;
  const Loop& loop = session.inspector->loops.loops[number];
  const LoopSamples& samples = loop.samples;
  const char* signals[] = {"blocks", "resized", "small", "hidden"};
  PyObject* rises = list_of(samples.rises(), [&](const Rise& rise) {
    return Py_BuildValue("siId", signals[int(rise.signal)],
                         tracker_of(session).counters(rise.device).gpu.get(), rise.line, rise.bytes_per_pass);
  });
  // The head of a traced loop has one more hit, on the way out.
  Count passes = loop.traced ? loop.traced->hits - !loop.is_call : loop.passes;
  double pace = loop.is_counted() || samples.empty() ? 0 : samples.passes_per_second();
  PyObject* sampled = loop.traced ? Py_NewRef(Py_None)
                                  : Py_BuildValue("LLLd", Count(loop.runs), Count(loop.left),
                                                  Count(loop.last_ns - loop.began_ns), pace);
  return Py_BuildValue(
      "(Ni)NLKNNN", path_of(session, *loop.function), loop.line, PyBool_FromLong(loop.is_call), passes,
      Address(samples.empty() ? 0 : samples.first_serial()), rises, sampled, string_of(loop.library));
}

PyObject* place_of_line(Session& session, PyObject* arguments) {
  unsigned id;
  return PyArg_ParseTuple(arguments, "I", &id) ? place_of(session, id) : nullptr;
}

PyObject* payload_address(PyObject*, PyObject* object) { return PyLong_FromSize_t(payload_of(object)); }

PyObject* read_word(PyObject*, PyObject* address) {
  auto* word = static_cast<const uintptr_t*>(PyLong_AsVoidPtr(address));
  return word ? PyLong_FromSize_t(*word) : PyErr_Format(PyExc_TypeError, "needs an address");
}

PyObject* set_tensor_layout(PyObject*, PyObject* given) {
  TensorLayout layout;
  Address view_class;
  if (given != Py_None &&
      !PyArg_Parse(given, "(OOiiiiiiiiKii)", &layout.base_type, &layout.plain_type, &layout.implementation,
                   &layout.storage, &layout.autograd, &layout.object, &layout.sizes, &layout.dtype,
                   &layout.data, &layout.context, &view_class, &layout.view_base,
                   &layout.shared_references)) {
    return nullptr;
  }
  static std::list<TensorLayout>& all = *new std::list<TensorLayout>;  // a look may still be using an old one
  if (given != Py_None) layout.view_class = view_class;
  tensor_layout = given == Py_None ? nullptr : &all.emplace_back(layout);
  Py_RETURN_NONE;
}

PyObject* examine_tensors(PyObject*, PyObject* tensors) {
  std::vector<Claim> claims;
  for (Py_ssize_t index = 0; PyList_Check(tensors) && index < PyList_GET_SIZE(tensors); ++index)
    claims.push_back({PyList_GET_ITEM(tensors, index), 1});
  if (claims.empty()) return PyErr_Format(PyExc_TypeError, "needs a list of tensors");
  Shape shape = own_shape_of(claims[0].object);
  PyObject* sizes = list_of(shape.sizes, [](int64_t size) { return PyLong_FromLongLong(size); });
  return Py_BuildValue("KsNN", Address(block_of(claims[0].object)), shape.dtype.c_str(), sizes,
                       PyBool_FromLong(frees_block(claims)));
}

PyObject* are_sole_users(PyObject*, PyObject* views) {
  std::vector<Claim> claims;
  for (Py_ssize_t index = 0; PyList_Check(views) && index < PyList_GET_SIZE(views); ++index)
    claims.push_back({PyList_GET_ITEM(views, index), int(Py_REFCNT(PyList_GET_ITEM(views, index)))});
  return PyBool_FromLong(!claims.empty() && frees_block(claims));
}

PyObject* exported_buffers(PyObject*, PyObject* capsule) {
  auto* stream = static_cast<ArrowStream*>(PyCapsule_GetPointer(capsule, "arrow_array_stream"));
  if (!stream) return nullptr;
  std::vector<const void*> found;
  for (ArrowArray chunk; stream->get_next(stream, &chunk) == 0 && chunk.release; chunk.release(&chunk))
    add_buffers(chunk, found);
  return list_of(found, [](const void* buffer) { return PyLong_FromSize_t(uintptr_t(buffer)); });
}

PyObject* arrow_blocks(PyObject*, PyObject* value) {
  if (!is_of_arrow(value)) return PyTuple_New(0);
  FrameGraph graph;
  graph.add(value, 0);
  return list_of(graph.parts(), [](const FrameGraph::Part& part) { return PyLong_FromSize_t(part.block); });
}

PyObject* heap_use(PyObject*, PyObject*) {
  ArenaUse arenas = use_of_arenas();
  return Py_BuildValue("LLL", Count(arenas.bytes), Count(arenas.live), Count(holes_in_c_heap()));
}

PyObject* hook_arrow_pools(PyObject*, PyObject*) { return PyBool_FromLong(hook_arrow()); }

PyObject* set_arrow_layout(PyObject*, PyObject* arguments) {
  int batch_cache;
  if (!PyArg_ParseTuple(arguments, "i", &batch_cache)) return nullptr;
  arrow_batch_cache = batch_cache;
  Py_RETURN_NONE;
}

PyObject* examine_data_frame(PyObject*, PyObject* arguments) {
  PyObject* list;
  int batch_cache;
  if (!PyArg_ParseTuple(arguments, "O!i", &PyList_Type, &list, &batch_cache)) return nullptr;
  if (PyList_GET_SIZE(list) != 1) return PyErr_Format(PyExc_TypeError, "needs a list of one frame");
  FrameGraph graph(ProcessMemory(getpid()), batch_cache);
  graph.add(PyList_GET_ITEM(list, 0), 1);
  Ref found(PyDict_New());
  for (const FrameGraph::Part& part : graph.parts()) {
    Ref address(PyLong_FromSize_t(part.block));
    if (!found || !address || PyDict_SetItem(found, address, part.owners ? Py_True : Py_False))
      return nullptr;
  }
  return found.release();
}

}  // namespace proflens

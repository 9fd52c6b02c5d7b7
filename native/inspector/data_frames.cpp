#include "inspector/data_frames.h"

#include <cstring>

#include "inspector/values.h"

namespace proflens {
namespace {

constexpr size_t kMostNodes = 8192;
constexpr Py_ssize_t kMostItems = 1024;
constexpr int kDeepest = 9;

// Bytes into libstdc++'s and Arrow's structures.
constexpr int kControlBlock = 8, kUseCount = 8, kSharedPointer = 16;
constexpr int kColumns = 32;  // of a SimpleTable, and of a SimpleRecordBatch
constexpr int kArrayData = 8;
constexpr int kBuffers = 40, kChildren = 64, kDictionary = 88;
constexpr int kBufferData = 16, kBufferParent = 48;

template <typename Test>
bool inherits(PyObject* value, Test is_wanted) {
  PyObject* order = Py_TYPE(value)->tp_mro;
  for (Py_ssize_t index = 0; order && index < PyTuple_GET_SIZE(order); ++index) {
    if (is_wanted(std::string_view(reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(order, index))->tp_name)))
      return true;
  }
  return false;
}

bool is_of_pandas(PyObject* value) {
  return inherits(value, [](std::string_view name) { return name == "NDFrame"; });
}

// "Table", "RecordBatch", "ChunkedArray" or "Array"; else empty.
std::string_view arrow_class_of(PyObject* value) {
  constexpr std::string_view kModule = "pyarrow.lib.";
  std::string_view found;
  inherits(value, [&](std::string_view name) {
    if (name.substr(0, kModule.size()) != kModule) return false;
    name.remove_prefix(kModule.size());
    if (name == "Table" || name == "RecordBatch" || name == "ChunkedArray" || name == "Array") found = name;
    return !found.empty();
  });
  return found;
}

// Each of those classes has a shared pointer, and then the same address as a plain one.
uintptr_t shared_pointer_in(PyObject* value) {
  auto* words = reinterpret_cast<const uintptr_t*>(value);
  for (Py_ssize_t at = 2; at + 2 < std::min<Py_ssize_t>(Py_TYPE(value)->tp_basicsize / 8, 8); ++at) {
    if (words[at] && words[at] == words[at + 2]) return uintptr_t(&words[at]);
  }
  return 0;
}

bool is_of_class(const ProcessMemory& memory, uintptr_t object, std::string_view mangled) {
  uintptr_t name = memory.word(memory.word(memory.word(object) - 8) + 8);
  char copy[32];
  if (memory.is_trusted()) return mangled == reinterpret_cast<const char*>(name);
  return memory.read(name, copy, mangled.size()) && mangled == std::string_view(copy, mangled.size());
}

}  // namespace

bool is_of_arrow(PyObject* value) {
  return arrow_batch_cache && Py_TYPE(value)->tp_name[0] == 'p' && !arrow_class_of(value).empty();
}

bool is_data_frame(PyObject* value) { return is_of_arrow(value) || is_of_pandas(value); }

bool holds_data_frames(PyObject* value) {
  bool is_dict = PyDict_CheckExact(value);
  if (!is_dict && !PyList_CheckExact(value) && !PyTuple_CheckExact(value)) return is_data_frame(value);
  Py_ssize_t size = is_dict ? PyDict_GET_SIZE(value) : Py_SIZE(value), position = 0;
  if (!size || size > kMostItems) return false;
  for (Py_ssize_t index = 0; index < size; ++index) {
    PyObject *key, *item = nullptr;
    is_dict ? void(PyDict_Next(value, &position, &key, &item))
            : void(item = PySequence_Fast_ITEMS(value)[index]);
    if (!item || !is_data_frame(item)) return false;
  }
  return true;
}

FrameGraph::Node* FrameGraph::reach(uintptr_t key, const Node& made) {
  if (nodes_.size() == kMostNodes && !positions_.find(key)) return nullptr;
  size_t& position = positions_[key];
  if (!position) nodes_.push_back(made), position = nodes_.size();
  edges_.push_back(position - 1);
  return &nodes_[position - 1];
}

void FrameGraph::reach_object(PyObject* object) {
  bool is_leaf = !PyType_IS_GC(Py_TYPE(object)) && kind_of(object) != Kind::kArray &&
                 !PyCapsule_CheckExact(object) && arrow_class_of(object).empty();
  if (is_leaf || PyType_Check(object) || PyModule_Check(object) || PyFunction_Check(object)) return;
  int depth = nodes_[expanding_].depth + 1;
  reach(uintptr_t(object), {uintptr_t(object), Type::kPython, Py_REFCNT(object), roots_, depth});
}

void FrameGraph::reach_shared(uintptr_t pointer, Type type) {
  uintptr_t address = pointer ? memory_.word(pointer) : 0;
  uintptr_t control = address ? memory_.word(pointer + kControlBlock) : 0;
  int32_t count;
  if (control && memory_.read(control + kUseCount, count)) reach(control, {address, type, count, roots_});
}

void FrameGraph::reach_each(uintptr_t vector, Type type) {
  uintptr_t first = memory_.word(vector), end = memory_.word(vector + 8);
  if (end - first > kMostNodes * kSharedPointer) return;
  for (; first < end; first += kSharedPointer) reach_shared(first, type);
}

void FrameGraph::expand_object(PyObject* object) {
  if (kind_of(object) == Kind::kArray) {
    ArrayUse use = use_of_array(object);
    Node& node = nodes_[expanding_];
    node.block = block_of(object), node.owns_block = use.owns_data, node.viewed = use.base ? use.bytes : 0;
    if (use.base) reach_object(use.base);
  } else if (PyCapsule_CheckExact(object)) {  // what lends Arrow's memory to an array
    for (auto [name, type] : {std::pair("arrow::Array", Type::kArray), {"arrow::Buffer", Type::kBuffer}}) {
      if (batch_cache_ && PyCapsule_IsValid(object, name))
        reach_shared(uintptr_t(PyCapsule_GetPointer(object, name)), type);
    }
  } else if (std::string_view name = arrow_class_of(object); !name.empty()) {
    Type type = name == "Table"          ? Type::kTable
                : name == "RecordBatch"  ? Type::kBatch
                : name == "ChunkedArray" ? Type::kChunks
                                         : Type::kArray;
    if (batch_cache_) reach_shared(shared_pointer_in(object), type);
  } else if (nodes_[expanding_].depth < kDeepest && PyObject_IS_GC(object)) {
    int left = 4 * kMostItems;
    std::pair walk(this, &left);
    auto visit = [](PyObject* child, void* argument) -> int {
      auto [graph, left] = *static_cast<decltype(walk)*>(argument);
      return graph->reach_object(child), --*left == 0;
    };
    Py_TYPE(object)->tp_traverse(object, visit, &walk);
  }
}

void FrameGraph::expand_arrow(uintptr_t address, Type type) {
  switch (type) {
    case Type::kTable:
      if (is_of_class(memory_, address, "N5arrow11SimpleTableE"))
        reach_each(address + kColumns, Type::kChunks);
      return;
    case Type::kBatch:
      if (!is_of_class(memory_, address, "N5arrow17SimpleRecordBatchE")) return;
      return reach_each(address + kColumns, Type::kData), reach_each(address + batch_cache_, Type::kArray);
    case Type::kChunks: return reach_each(address, Type::kArray);
    case Type::kArray: return reach_shared(address + kArrayData, Type::kData);
    case Type::kData:
      reach_each(address + kBuffers, Type::kBuffer);
      reach_each(address + kChildren, Type::kData);
      return reach_shared(address + kDictionary, Type::kData);
    default:
      nodes_[expanding_].block = memory_.word(address + kBufferData);
      nodes_[expanding_].owns_block = is_of_class(memory_, address, "N5arrow10PoolBufferE");
      return reach_shared(address + kBufferParent, Type::kBuffer);
  }
}

void FrameGraph::add(PyObject* value, int hold) {
  Node* root = reach(uintptr_t(value), {uintptr_t(value), Type::kPython, Py_REFCNT(value), roots_, 0});
  if (root && hold >= 0) root->count -= hold, root->released_by |= Roots{1} << roots_;
  for (; expanding_ < nodes_.size(); ++expanding_) {
    Node node = nodes_[expanding_];
    nodes_[expanding_].first_edge = edges_.size();
    node.type == Type::kPython ? expand_object(reinterpret_cast<PyObject*>(node.address))
                               : expand_arrow(node.address, node.type);
    nodes_[expanding_].end_edge = edges_.size();
  }
  roots_ += 1;
}

// Whether the program could tell that it has gone. A frame's flags refer to it weakly, but go with it.
bool FrameGraph::is_noticed(const Node& node) {
  auto* object = reinterpret_cast<PyObject*>(node.address);
  if (node.type != Type::kPython) return false;
  if (Py_TYPE(object)->tp_finalize || Py_TYPE(object)->tp_del) return true;
  Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
  if (!offset || !is_data_frame(object)) return false;
  for (auto* weak = *reinterpret_cast<PyWeakReference**>(node.address + offset); weak; weak = weak->wr_next) {
    size_t* position = positions_.find(uintptr_t(weak));
    if (!position || nodes_[*position - 1].count) return true;
  }
  return false;
}

std::vector<FrameGraph::Part> FrameGraph::parts() {
  std::vector<size_t> freed;
  for (size_t index = 0; index < nodes_.size(); ++index) {
    if (nodes_[index].released_by && !nodes_[index].count) freed.push_back(index);
  }
  for (size_t next = 0; next < freed.size(); ++next) {
    const Node& node = nodes_[freed[next]];
    for (size_t edge = node.first_edge; edge < node.end_edge; ++edge) {
      Node& child = nodes_[edges_[edge]];
      child.released_by |= node.released_by;
      if (--child.count == 0) freed.push_back(edges_[edge]);
    }
  }
  Roots doubted = 0;
  for (size_t index : freed) doubted |= is_noticed(nodes_[index]) ? nodes_[index].released_by : 0;

  std::vector<Part> parts;
  FlatMap<size_t> places;  // in `parts`, from 1
  for (const Node& node : nodes_) {
    if (!node.block) continue;
    size_t& place = places[node.block];
    if (!place) parts.push_back({node.block, node.root, 0, node.viewed}), place = parts.size();
    if (node.owns_block && !node.count && !(node.released_by & doubted))
      parts[place - 1].owners = node.released_by;
  }
  return parts;
}

}  // namespace proflens

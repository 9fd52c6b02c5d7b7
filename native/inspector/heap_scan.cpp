#include "inspector/heap_scan.h"

#include <algorithm>
#include <cstring>

#include "cpython/collected_objects.h"
#include "inspector/data_frames.h"
#include "inspector/values.h"

namespace proflens {
namespace {

constexpr int64_t kLongestSearch = 300'000'000;  // nanoseconds of processor time
constexpr Py_ssize_t kShortestContainer = 3;
constexpr size_t kMostGrown = 24, kMostAncestors = 30'000;
constexpr int kMostLevels = 16;

class Deadline {
 public:
  bool has_passed() {
    if (++calls_ % 1024 == 0) passed_ = nanoseconds(CLOCK_THREAD_CPUTIME_ID) > end_;
    return passed_;
  }

 private:
  const int64_t end_ = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + kLongestSearch;
  size_t calls_ = 0;
  bool passed_ = false;
};

// The collector leaves out the dicts and tuples that hold nothing that it follows, such as only arrays.
bool is_uncollected(PyObject* object) {
  return (PyDict_CheckExact(object) || PyTuple_CheckExact(object)) && !PyObject_GC_IsTracked(object);
}

// One that is being freed may still be listed. A new reference to it would free it twice.
template <typename Visit>
void each_living_object(Visit visit) {
  each_collected_object([&](PyObject* object) { return Py_REFCNT(object) == 0 || visit(object); });
}

// Calls visit(parent, child) for each reference. False if time ran out.
template <typename Visit>
bool each_reference(Deadline& deadline, Visit visit) {
  FlatMap<bool> entered;
  // One that is shared would be entered again and again.
  auto is_due = [&](PyObject* child) {
    if (Py_REFCNT(child) < 8) return true;
    return PyDict_CheckExact(child) && !std::exchange(entered[uintptr_t(child)], true);
  };
  auto enter = [&](auto& self, PyObject* parent, int depth) -> void {
    each_child(parent, [&](PyObject* child) {
      if (deadline.has_passed()) return;
      visit(parent, child);
      if (depth < 4 && is_uncollected(child) && is_due(child)) self(self, child, depth + 1);
    });
  };
  each_living_object([&](PyObject* object) { return enter(enter, object, 0), !deadline.has_passed(); });
  return !deadline.has_passed();
}

Py_ssize_t length_of(PyObject* object) {
  if (PyDict_Check(object)) return PyDict_GET_SIZE(object);
  if (PyList_Check(object)) return PyList_GET_SIZE(object);
  if (Py_IS_TYPE(object, &PySet_Type)) return PySet_GET_SIZE(object);
  const char* name = Py_TYPE(object)->tp_name;
  return name[0] == 'c' && strcmp(name, "collections.deque") == 0 ? Py_SIZE(object) : 0;
}

struct Measured {
  PyObject* container;  // only an address, since it may have died
  Py_ssize_t length;

  bool operator<(const Measured& other) const { return container < other.container; }
  bool operator==(const Measured& other) const { return container == other.container; }
};

std::vector<Measured> all_containers() {
  std::vector<Measured> found;
  auto add = [&](PyObject* object) {
    if (Py_ssize_t length = length_of(object); length >= kShortestContainer)
      found.push_back({object, length});
  };
  Deadline deadline;
  each_living_object([&](PyObject* object) {
    add(object);
    if (!PyTuple_CheckExact(object) && !PyFunction_Check(object))
      each_child(object, [&](PyObject* child) {
        PyDict_CheckExact(child) && is_uncollected(child) ? add(child) : void();
      });
    return !deadline.has_passed();
  });
  std::sort(found.begin(), found.end());
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

// From some objects up to what refers to them, one pass over the heap for each level.
class Ancestry {
 public:
  Ancestry(FlatMap<bool> blocks, PyObject* objects) : blocks_(std::move(blocks)) {
    find_roots();
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(objects); ++index) {
      // The list and the caller refer to it too, which does not matter: it is known to be alive.
      targets_.push_back({position_of(PyList_GET_ITEM(objects, index)), 0});
    }
    if (blocks_.size()) find_users();
    for (int level = 0; level < kMostLevels && !is_mostly_rooted() && climb(); ++level) continue;
  }

  PyObject* objects() const {
    Ref list(PyList_New(0));
    for (const Node& node : nodes_) {
      if (!list || PyList_Append(list, node.object) != 0) return nullptr;
    }
    return list.release();
  }

  // The blocks that only garbage uses, with the types on one of its cycles. It comes before `objects`.
  PyObject* garbage() {
    std::vector<bool> alive = below([](const Node& node) {
      return node.is_root || !node.is_climbed || node.parents.empty() ||
             Py_REFCNT(node.object) != Py_ssize_t(node.parents.size());
    });
    for (auto [position, block] : targets_) block&& alive[position] ? void(blocks_[block] = false) : void();
    Ref addresses(PySet_New(nullptr)), cycle(PyList_New(0));
    for (auto [position, block] : targets_) {
      if (!block || !blocks_[block] || !addresses || !cycle) continue;
      if (!PySet_GET_SIZE(addresses.get())) add_cycle_above(position, cycle);
      if (Ref address{PyLong_FromSize_t(block)}) PySet_Add(addresses, address);
    }
    return addresses && cycle ? PyTuple_Pack(2, addresses.get(), cycle.get()) : nullptr;
  }

 private:
  struct Node {
    PyObject* object;
    bool is_root, is_climbed = false;
    std::vector<uint32_t> parents;  // one for each reference
  };

  void find_roots() {
    PyObject *name, *module, *modules = PyImport_GetModuleDict();
    for (Py_ssize_t at = 0; PyDict_Check(modules) && PyDict_Next(modules, &at, &name, &module);) {
      if (PyModule_Check(module)) roots_[uintptr_t(PyModule_GetDict(module))] = true;
    }
    each_frame_of_others([&](RunningFrame frame) {
      roots_[uintptr_t(frame.globals())] = true;
      if (frame.code()->co_flags & CO_OPTIMIZED)
        frame.each_variable(true, [&](PyObject*, Slot slot) { roots_[uintptr_t(slot.value)] = true; });
    });
  }

  uint32_t position_of(PyObject* object) {
    uint32_t& position = positions_[uintptr_t(object)];
    if (position) return position - 1;
    nodes_.push_back({object, roots_.find(uintptr_t(object)) || PyType_Check(object)});
    return (position = nodes_.size()) - 1;
  }

  void find_users() {
    auto consider = [&](PyObject* object) {
      auto use = [&](uintptr_t block) {
        if (block && blocks_.find(block)) targets_.push_back({position_of(object), block});
      };
      if (positions_.find(uintptr_t(object))) return;
      if (!is_of_arrow(object)) return use(block_of(object));
      FrameGraph graph;
      graph.add(object, 0);
      for (const FrameGraph::Part& part : graph.parts()) use(part.block);
    };
    each_reference(deadline_, [&](PyObject*, PyObject* child) {
      if (!PyFunction_Check(child) && !PyTuple_CheckExact(child) && !PyType_Check(child)) consider(child);
    });
    roots_.each([&](uint64_t root, bool) { consider(reinterpret_cast<PyObject*>(root)); });
  }

  bool climb() {
    size_t first = climbed_, end = climbed_ = nodes_.size();
    if (first == end || end > kMostAncestors) return false;
    bool is_whole = each_reference(deadline_, [&](PyObject* parent, PyObject* child) {
      uint32_t* known = positions_.find(uintptr_t(child));
      if (!known || *known <= first || *known > end || nodes_[*known - 1].is_root) return;
      uint32_t position = *known - 1, above = position_of(parent);
      std::vector<uint32_t>& parents = nodes_[position].parents;
      if (!is_uncollected(parent) || std::find(parents.begin(), parents.end(), above) == parents.end())
        parents.push_back(above);
    });
    for (size_t position = first; position < end; ++position) {
      nodes_[position].is_climbed = is_whole;
      // The collector does not see from a view to its base, or from a variable's dict of arrays to those.
      PyObject* object = nodes_[position].object;
      PyObject* base = kind_of(object) == Kind::kArray ? use_of_array(object).base : nullptr;
      if (uint32_t* known = base ? positions_.find(uintptr_t(base)) : nullptr)
        nodes_[*known - 1].parents.push_back(position);
    }
    roots_.each([&](uint64_t address, bool) {
      auto* root = reinterpret_cast<PyObject*>(address);
      if (!is_uncollected(root)) return;
      each_child(root, [&](PyObject* child) {
        uint32_t* known = positions_.find(uintptr_t(child));
        if (!known || *known <= first || *known > end) return;
        uint32_t position = *known - 1, above = position_of(root);
        nodes_[position].parents.push_back(above);
      });
    });
    return is_whole;
  }

  // For each node, whether it is one of these or is referred to from one, by whatever way.
  template <typename Test>
  std::vector<bool> below(Test is_start) const {
    std::vector<bool> reached;
    for (const Node& node : nodes_) reached.push_back(is_start(node));
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      for (size_t position = nodes_.size(); position-- > 0;) {
        for (uint32_t parent : nodes_[position].parents) {
          if (reached[parent] && !reached[position]) reached[position] = has_changed = true;
        }
      }
    }
    return reached;
  }

  bool is_mostly_rooted() const {
    std::vector<bool> rooted = below([](const Node& node) { return node.is_root; });
    auto is_rooted = [&](auto& target) { return rooted[target.first]; };
    return 3 * size_t(std::count_if(targets_.begin(), targets_.end(), is_rooted)) >= 2 * targets_.size();
  }

  // All garbage has a parent, so a walk upwards comes round.
  void add_cycle_above(uint32_t position, PyObject* types) const {
    std::vector<uint32_t> path;
    for (; std::find(path.begin(), path.end(), position) == path.end();
         position = nodes_[position].parents[0])
      path.push_back(position);
    for (auto at = path.rbegin();
         PyList_Append(types, reinterpret_cast<PyObject*>(Py_TYPE(nodes_[*at].object))) == 0 &&
         *at != position;)
      ++at;
  }

  FlatMap<bool> blocks_, roots_;
  FlatMap<uint32_t> positions_;  // in `nodes_`, from 1
  std::vector<Node> nodes_;
  std::vector<std::pair<uint32_t, uintptr_t>> targets_;  // a position, and its block or 0
  size_t climbed_ = 0;
  Deadline deadline_;
};

}  // namespace

PyObject* measure_containers(PyObject*, PyObject*) {
  std::vector<Measured> found = all_containers();
  return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(found.data()),
                                   found.size() * sizeof found[0]);
}

PyObject* grown_containers(PyObject*, PyObject* measured) {
  if (!PyBytes_Check(measured)) return PyErr_Format(PyExc_TypeError, "needs what measure_containers gave");
  auto* first = reinterpret_cast<const Measured*>(PyBytes_AS_STRING(measured));
  const Measured* end = first + PyBytes_GET_SIZE(measured) / sizeof *first;
  std::vector<Measured> grown;
  for (const Measured& now : all_containers()) {
    const Measured* then = std::lower_bound(first, end, now);
    if (then != end && *then == now && now.length > then->length)
      grown.push_back({now.container, now.length - then->length});
  }
  std::stable_sort(grown.begin(), grown.end(),
                   [](auto& one, auto& other) { return one.length > other.length; });
  Ref list(PyList_New(0));
  for (size_t index = 0; list && index < std::min(grown.size(), kMostGrown); ++index) {
    Ref row(Py_BuildValue("On", grown[index].container, grown[index].length));
    if (!row || PyList_Append(list, row) != 0) return nullptr;
  }
  return list.release();
}

PyObject* slice_of(PyObject*, PyObject* arguments) {
  PyObject* sequence;
  Py_ssize_t start, stop;
  if (!PyArg_ParseTuple(arguments, "Onn", &sequence, &start, &stop)) return nullptr;
  if (!PyList_Check(sequence) && !PyTuple_Check(sequence))
    return PyErr_Format(PyExc_TypeError, "needs a list or a tuple");
  Ref list(PyList_New(0));
  PySlice_AdjustIndices(Py_SIZE(sequence), &start, &stop, 1);
  for (Py_ssize_t index = start; list && index < stop; ++index) {
    PyObject* item = PySequence_Fast_ITEMS(sequence)[index];
    if (PyList_Append(list, item ? item : Py_None) != 0) return nullptr;
  }
  return list.release();
}

PyObject* trace_back(PyObject*, PyObject* arguments) {
  PyObject *objects, *addresses;
  if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &objects, &PyList_Type, &addresses)) return nullptr;
  FlatMap<bool> blocks;
  for (Py_ssize_t index = 0; index < PyList_GET_SIZE(addresses); ++index)
    blocks[PyLong_AsSize_t(PyList_GET_ITEM(addresses, index))] = true;
  if (PyErr_Occurred()) return nullptr;
  Ancestry ancestry(std::move(blocks), objects);
  Ref garbage(ancestry.garbage()), ancestors(garbage ? ancestry.objects() : nullptr);
  return ancestors ? PyTuple_Pack(2, ancestors.get(), garbage.get()) : nullptr;
}

}  // namespace proflens

// How many bytes some items of a container hold that its other items do not.
#include <unistd.h>

#include <cstring>

#include "cpython/session.h"
#include "inspector/data_frames.h"
#include "inspector/heap_scan.h"
#include "inspector/values.h"

namespace proflens {
namespace {

constexpr size_t kMostObjects = 60'000, kMostOpaque = 256;
constexpr int kMostReads = 2000, kDeepestPointer = 3;
constexpr size_t kFollowedWords = 32, kLargestStruct = 8192;

// What Python's allocator has given it, as far as its type tells.
int64_t size_of(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  int64_t size = type->tp_basicsize + (PyObject_IS_GC(object) ? 16 : 0);
  if (PyUnicode_Check(object)) return 56 + PyUnicode_GET_LENGTH(object) * PyUnicode_KIND(object);
  if (PyLong_Check(object)) return 32;
  if (PyBytes_Check(object) || PyTuple_Check(object)) size += type->tp_itemsize * Py_SIZE(object);
  if (PyByteArray_Check(object)) size += Py_SIZE(object);
  if (PyList_Check(object)) size += 8 * reinterpret_cast<PyListObject*>(object)->allocated;
  if (PyDict_Check(object)) size += 96 + 32 * PyDict_GET_SIZE(object);
  if (PyAnySet_Check(object)) size += 16 * reinterpret_cast<PySetObject*>(object)->mask;
  if (type->tp_flags & Py_TPFLAGS_MANAGED_DICT) size += 64;
  if (kind_of(object) == Kind::kArray && use_of_array(object).owns_data) size += use_of_array(object).bytes;
  return (size + 15) & -16;
}

// Of an extension, and with no dict: it may point to memory that Python knows nothing of.
bool is_opaque(PyObject* object) {
  const PyTypeObject* type = Py_TYPE(object);
  bool is_plain = PyFloat_Check(object) || PyLong_Check(object) || PyCFunction_Check(object) ||
                  kind_of(object) != Kind::kOther || PyTuple_Check(object);
  while (type->tp_base && type->tp_base->tp_basicsize == type->tp_basicsize) type = type->tp_base;
  return !is_plain && type->tp_basicsize > 24 && (!PyObject_IS_GC(object) || strchr(type->tp_name, '.'));
}

class Scale {
 public:
  Scale(AllocationTracker& tracker, PyObject* container) : tracker_(tracker) {
    seen_[uintptr_t(container)] = true;
  }

  // Of what earlier calls have not met.
  int64_t weigh(PyObject* items) {
    bytes_ = 0, reads_ = kMostReads;
    opaque.clear(), pending_.clear();
    for (Py_ssize_t index = 0; index < PyList_GET_SIZE(items); ++index) meet(PyList_GET_ITEM(items, index));
    for (size_t next = 0; next < pending_.size(); ++next) expand(pending_[next]);
    return bytes_;
  }

  std::vector<PyObject*> opaque;  // and tensors

 private:
  void meet(PyObject* object) {
    if (!object || PyType_Check(object) || PyModule_Check(object) || PyCode_Check(object)) return;
    if (pending_.size() < kMostObjects && !std::exchange(seen_[uintptr_t(object)], true))
      pending_.push_back(object);
  }

  bool add_block(uintptr_t address) {
    LiveBlock block;
    if (!tracker_.look_up(address, block)) return false;
    if (!std::exchange(blocks_[address], true)) bytes_ += block.size;
    return true;
  }

  void expand(PyObject* object) {
    if (!add_block(block_of(object))) bytes_ += size_of(object);
    bool may_hide = is_opaque(object);
    if ((may_hide || kind_of(object) == Kind::kTensor) && opaque.size() < kMostOpaque)
      opaque.push_back(object);
    if (is_of_arrow(object)) {
      FrameGraph graph;
      graph.add(object, 0);
      for (const FrameGraph::Part& part : graph.parts()) add_block(part.block);
    } else if (may_hide) {
      scan(uintptr_t(object) + sizeof *object, Py_TYPE(object)->tp_basicsize - sizeof *object, 0);
    }
    if (kind_of(object) == Kind::kArray) meet(use_of_array(object).base);
    if (PyFunction_Check(object))
      return meet(PyFunction_GET_CLOSURE(object)), meet(PyFunction_GET_DEFAULTS(object));
    PyObject *key, *value;
    if (PyDict_Check(object)) {  // whose strings as keys the collector skips
      for (Py_ssize_t at = 0; pending_.size() < kMostObjects && PyDict_Next(object, &at, &key, &value);)
        meet(key);
    }
    each_child(object, [&](PyObject* child) { meet(child); });
  }

  // Any word that is the address of a block counts as holding it. Other words are followed only where glibc's
  // header says how long the structure there is, so that a neighbour is never read.
  void scan(uintptr_t start, size_t size, int depth) {
    std::vector<uintptr_t> words(std::min(size, kLargestStruct) / 8);
    if (--reads_ < 0 || !memory_.read(start, words.data(), words.size() * 8)) return;
    for (size_t index = 0; index < words.size(); ++index) {
      uintptr_t word = words[index];
      if (word < 0x10000 || word % 16 || word >> 48 || add_block(word)) continue;
      if (depth == kDeepestPointer || index >= kFollowedWords || seen_.find(word) || --reads_ < 0) continue;
      size_t chunk = memory_.word(word - 8) & ~size_t{7};
      if (chunk < 32 || chunk > kLargestStruct || chunk % 16 || !(memory_.word(word - 8 + chunk) & 1))
        continue;
      if (!std::exchange(structures_[word], true)) scan(word, chunk - 8, depth + 1);
    }
  }

  AllocationTracker& tracker_;
  const ProcessMemory memory_{getpid()};
  FlatMap<bool> seen_, blocks_, structures_;
  std::vector<PyObject*> pending_;
  int64_t bytes_ = 0;
  int reads_ = 0;
};

}  // namespace

PyObject* weigh(Session& session, PyObject* arguments) {
  PyObject *container, *items, *others;
  if (!PyArg_ParseTuple(arguments, "OO!O!", &container, &PyList_Type, &items, &PyList_Type, &others))
    return nullptr;
  Scale scale(*session.recording->tracker, container);
  scale.weigh(others);
  long long bytes = scale.weigh(items);
  Ref opaque(PyList_New(0));
  for (PyObject* object : scale.opaque) {
    if (!opaque || PyList_Append(opaque, object) != 0) return nullptr;
  }
  return Py_BuildValue("LO", bytes, opaque.get());
}

}  // namespace proflens

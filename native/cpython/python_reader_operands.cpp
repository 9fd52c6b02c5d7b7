// Reading the evaluation stack of a running frame. A slot may hold any stale pointer, so nothing is believed
// until it leads to a type.
#include <algorithm>

#include "cpython/iterators.h"
#include "cpython/python_reader.h"

namespace proflens {
namespace {

constexpr size_t kMostSlots = 12, kMostTypes = 4096;
constexpr int kMostWrappers = 3;  // as in zip(progress_bar(rows), labels)

union ObjectHead {
  PyVarObject sized;
  RangeIterator range;
  SequenceIterator sequence;
  Enumerate enumerate;
  TableIterator table;
  Zip zip;
  Map map;
};

template <size_t kCount>
bool is_one_of(std::string_view name, const char* const (&names)[kCount]) {
  return std::find(names, names + kCount, name) != names + kCount;
}

// From 3.14 on the low bit marks a borrowed reference; with the next one too, the rest is a number.
bool is_number(uintptr_t slot) { return PY_MINOR_VERSION >= 14 && (slot & 3) == 3; }

}  // namespace

const PythonReader::TypeInfo* PythonReader::type_at(uintptr_t address) {
  if (!address || address % 8) return nullptr;
  if (const TypeInfo* known = types_.find(address)) return known;
  PyTypeObject type;
  unsigned long metatype_flags;
  if (!memory_.read(address, type) ||
      !memory_.read(PROFLENS_FIELD(type.ob_base.ob_base.ob_type, PyTypeObject, tp_flags), metatype_flags) ||
      !(metatype_flags & Py_TPFLAGS_TYPE_SUBCLASS) || !(type.tp_flags & Py_TPFLAGS_READY))
    return nullptr;
  // Only a type's own metatype is its own type too, which no stray memory mimics.
  uintptr_t metatype = uintptr_t(type.ob_base.ob_base.ob_type);
  uintptr_t root = memory_.word(PROFLENS_FIELD(metatype, PyObject, ob_type));
  if (!root || memory_.word(PROFLENS_FIELD(root, PyObject, ob_type)) != root) return nullptr;
  char name[32] = {};
  if (!(type.tp_flags & Py_TPFLAGS_HEAPTYPE)) memory_.read(uintptr_t(type.tp_name), name, sizeof name - 1);
  if (types_.size() >= kMostTypes) types_ = {};
  // A class without `__next__` has a stand-in there, but an iterator also has `__iter__`.
  return &(types_[address] = {name, type.tp_iternext && type.tp_iter});
}

std::optional<Operand> PythonReader::operand_at(uintptr_t address, int wrappers) {
  ObjectHead head;
  if (!address || address % 8 || !memory_.read(address, head)) return {};
  const TypeInfo* type = type_at(uintptr_t(head.sized.ob_base.ob_type));
  if (!type) return {};
  Operand operand{address, type->name, type->is_iterator};
  const Text& name = operand.type;
  auto first_of = [&](const PyObject* tuple) {
    auto inner = operand_at(memory_.word(PROFLENS_FIELD(tuple, PyTupleObject, ob_item)), wrappers + 1);
    return inner ? inner->amount : std::nullopt;
  };
  if (!operand.is_iterator) {
    if (name == "list") operand.amount = head.sized.ob_size;
  } else if (name == "range_iterator") {
#if PY_MINOR_VERSION >= 12
    operand.amount = -head.range.left;
#else
    operand.amount = head.range.index;
#endif
  } else if (is_one_of(name, {"list_iterator", "tuple_iterator", "str_iterator", "str_ascii_iterator",
                              "bytes_iterator", "iterator"})) {
    operand.amount = head.sequence.index;
  } else if (name == "enumerate") {
    operand.amount = head.enumerate.index;
  } else if (is_one_of(name, {"dict_keyiterator", "dict_valueiterator", "dict_itemiterator"})) {
    operand.amount = head.table.position;
  } else if (wrappers < kMostWrappers && (name == "zip" || name == "map")) {
    operand.amount = first_of(name == "zip" ? head.zip.iterators : head.map.iterators);
  } else if (wrappers < kMostWrappers && name == "generator") {
    // It has come as far as its own outermost loop.
    uintptr_t frame = PROFLENS_FIELD(address, PyGenObject, gi_iframe);
    _PyInterpreterFrame copy;
    std::vector<Operand> inner;
    if (memory_.read(frame, copy)) add_operands(raw_frame(frame, copy), wrappers + 1, inner);
    auto loop = std::find_if(inner.begin(), inner.end(), [](const Operand& one) { return one.is_iterator; });
    if (loop != inner.end()) operand.amount = loop->amount;
  }
  return operand;
}

void PythonReader::add_operands(const RawFrame& frame, int wrappers, std::vector<Operand>& operands) {
  PyCodeObject code;
  uintptr_t slots[kMostSlots + 1] = {};
  if (!memory_.read(frame.code, &code, offsetof(PyCodeObject, co_code_adaptive))) return;
  size_t count = std::min<size_t>(code.co_stacksize, kMostSlots);
  uintptr_t bottom = PROFLENS_FIELD(frame.address, _PyInterpreterFrame, localsplus) + 8 * code.co_nlocalsplus;
  if (!memory_.read(bottom, slots, 8 * count)) return;
  for (size_t i = 0; i < count; ++i) {
    auto operand = is_number(slots[i]) ? std::nullopt : operand_at(slots[i] & ~uintptr_t{1}, wrappers);
    if (!operand) continue;
    // From 3.15 on, a list or a tuple has no iterator: it lies there itself, below its index.
    if (PY_MINOR_VERSION >= 15 && is_number(slots[i + 1]))
      operand->is_iterator = true, operand->amount = intptr_t(slots[i + 1]) >> 2;
    operands.push_back(std::move(*operand));
    if (wrappers && operands.back().is_iterator) return;
  }
}

std::vector<Operand> PythonReader::read_operands(const RawFrame& frame) {
  std::vector<Operand> operands;
  add_operands(frame, 0, operands);
  return operands;
}

}  // namespace proflens

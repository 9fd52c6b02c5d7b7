#include "cpython/loops.h"

#include <opcode.h>

#include <algorithm>
#include <map>

#include "cpython/bytecode.h"
#include "cpython/iterators.h"

namespace proflens {
namespace {

constexpr int kIteratorSlots = PY_MINOR_VERSION >= 15 ? 2 : 1;

// Follows the paths from the loop's head for as long as they leave its iterator alone.
void mark_iterator(CodeLoop& loop, const std::vector<Decoded>& instructions) {
  loop.has_iterator.resize(loop.last - loop.first + 1);
  std::vector<size_t> pending{index_at(instructions, loop.fetch)};
  while (!pending.empty()) {
    size_t index = pending.back();
    pending.pop_back();
    const Decoded& at = instructions[index];
    if (!loop.contains(at.unit) || loop.has_iterator[at.unit - loop.first]) continue;
    int untouched = at.depth + std::min(0, at.opcode == SWAP ? -at.argument : stack_effect(at, false));
    if (untouched < loop.depth || index + 1 == instructions.size()) continue;
    // A frame that has called a Python function points to the last of the instruction's caches.
    int end = std::min(instructions[index + 1].unit, loop.last + 1);
    for (int unit = at.unit; unit < end; ++unit) loop.has_iterator[unit - loop.first] = true;
    if (at.target >= 0 && at.unit != loop.fetch) pending.push_back(index_at(instructions, at.target));
    if (goes_on(at.opcode)) pending.push_back(index + 1);
  }
}

}  // namespace

std::vector<CodeLoop> loops_of(PyCodeObject* code) {
  if (code->co_flags & CO_OPTIMIZED && starts_with(text_of(code->co_name), "<")) return {};  // an expression
  std::vector<Decoded> instructions = instructions_of(code);
  if (!find_depths(code, instructions)) return {};
  std::map<int, CodeLoop> by_start;
  int before = CACHE;
  for (const Decoded& at : instructions) {
    bool collects = before == LIST_APPEND || before == SET_ADD || before == MAP_ADD;
    if (at.opcode != EXTENDED_ARG) before = at.opcode;
    // An await jumps back too, and so does a handler that the compiler has moved to the end.
    if (at.target < 0 || at.target > at.unit || at.opcode == JUMP_BACKWARD_NO_INTERRUPT) continue;
    if (at.depth < 0 || instructions[index_at(instructions, at.target)].entry != at.entry) continue;
    CodeLoop& loop = by_start[at.target];
    loop = {at.target, at.unit, PyCode_Addr2Line(code, 2 * at.target), collects || loop.is_comprehension};
  }
  std::vector<CodeLoop> loops;
  for (auto& [first, loop] : by_start) {
    auto head = instructions.begin() + index_at(instructions, first);
    while (head->opcode == EXTENDED_ARG) ++head;
    if (head->opcode == FOR_ITER) {
      loop.fetch = head->unit, loop.depth = head->depth;
      mark_iterator(loop, instructions);
    }
    if (loop.line > 0) loops.push_back(std::move(loop));
  }
  return loops;
}

std::optional<IteratorPosition> position_of(const CodeLoop& loop, const RunningFrame& frame) {
  int unit = frame.offset() / 2;
  if (loop.fetch < 0 || !loop.contains(unit) || !loop.has_iterator[unit - loop.first]) return {};
  PyObject* iterator = frame.stack_item(loop.depth - kIteratorSlots);
  if (!iterator) return {};
#if PY_MINOR_VERSION >= 15
  // A list or a tuple has no iterator: it lies there itself, below its index.
  if (PyList_CheckExact(iterator) || PyTuple_CheckExact(iterator)) {
    int64_t index = frame.stack_number(loop.depth - 1);
    return IteratorPosition{iterator, index, Py_SIZE(iterator) - index};
  }
#endif
  if (Py_IS_TYPE(iterator, &PyRangeIter_Type)) {
    auto* range = reinterpret_cast<const RangeIterator*>(iterator);
#if PY_MINOR_VERSION >= 12
    return IteratorPosition{iterator, -range->left, range->left};
#else
    return IteratorPosition{iterator, range->index, range->length - range->index};
#endif
  }
  if (Py_IS_TYPE(iterator, &PyListIter_Type) || Py_IS_TYPE(iterator, &PyTupleIter_Type)) {
    auto* items = reinterpret_cast<const SequenceIterator*>(iterator);
    if (!items->sequence) return {};
    return IteratorPosition{iterator, items->index, Py_SIZE(items->sequence) - items->index};
  }
  if (Py_IS_TYPE(iterator, &PyEnum_Type))
    return IteratorPosition{iterator, reinterpret_cast<const Enumerate*>(iterator)->index, -1};
  return {};
}

}  // namespace proflens

#include "inspector/holdings.h"

#include <algorithm>
#include <set>

namespace proflens {
namespace {

constexpr Py_ssize_t kSmallContainer = 32, kLongestKey = 40;
constexpr size_t kMostAnswers = 1024;

// Nothing notices when one of these is released.
bool is_harmless(PyObject* item) {
  return item == Py_None || PyLong_CheckExact(item) || PyBool_Check(item) || PyFloat_CheckExact(item) ||
         PyUnicode_CheckExact(item) || PyBytes_CheckExact(item);
}

// Calls visit(key or null, index, item) if it is a small list, tuple or dict.
template <typename Visit>
void each_item(PyObject* container, Visit visit) {
  if (PyDict_CheckExact(container) && PyDict_GET_SIZE(container) <= kSmallContainer) {
    PyObject *key, *item;
    for (Py_ssize_t at = 0; PyDict_Next(container, &at, &key, &item);) visit(key, at, item);
  } else if ((PyList_CheckExact(container) || PyTuple_CheckExact(container)) &&
             Py_SIZE(container) <= kSmallContainer) {
    for (Py_ssize_t at = 0; at < Py_SIZE(container); ++at) {
      if (PyObject* item = PySequence_Fast_ITEMS(container)[at]) visit(nullptr, at, item);
    }
  }
}

bool is_tensor_or_array(PyObject* value) {
  Kind kind = kind_of(value);
  return kind == Kind::kTensor || kind == Kind::kArray;
}

bool is_small_part(int64_t part, int64_t whole) { return part && part <= whole / 4; }

bool is_barely_viewed(PyObject* value, int64_t size) {
  return is_small_part(kind_of(value) == Kind::kArray ? use_of_array(value).bytes : own_shape_of(value).bytes,
                       size);
}

}  // namespace

bool is_script(const RunningFrame& frame) {
  bool is_main = false, is_own_file = false;
  PyObject *key, *value;
  for (Py_ssize_t at = 0; !(is_main && is_own_file) && PyDict_Next(frame.globals(), &at, &key, &value);) {
    if (!PyUnicode_CheckExact(key) || !PyUnicode_CheckExact(value)) continue;
    is_main |= is_named(key, "__name__") && is_named(value, "__main__");
    is_own_file |= is_named(key, "__file__") && PyUnicode_Compare(value, frame.code()->co_filename) == 0;
  }
  return is_main && is_own_file;
}

bool PublicKeys::has(PyObject* key) {
  if (!PyUnicode_CheckExact(key) || PyUnicode_GET_LENGTH(key) > kLongestKey) return false;
  Text text;
  append_utf8(text, key);
  if (text.find_first_of("'\"\\\n") != Text::npos) return false;
  if (answers_.size() >= kMostAnswers) answers_.clear();
  Answer& answer = answers_[text];
  for (; !answer.found && answer.sources_read < recording_.sources.size(); ++answer.sources_read) {
    const Text& source = recording_.sources[answer.sources_read].text;
    for (Text written : {"'" + text + "'", '"' + text + '"', "(" + text + "=", " " + text + "="}) {
      answer.found |= bool(memmem(source.data(), source.size(), written.data(), written.size()));
    }
  }
  return answer.found;
}

void Holdings::add(const UserFrame& user, bool paused) {
  RunningFrame frame(user.address);
  bool is_function = frame.code()->co_flags & CO_OPTIMIZED;
  if (!is_function && !paused) return;
  size_t first = references_.size(), first_frame = data_frames_.size();
  frame.each_variable(paused, [&](PyObject* name, Slot slot) {
    if (Py_REFCNT(slot.value) == 0) return;
    add_value({{}, slot.value, &user, name, slot.hold});
    if (paused) add_items({{}, slot.value, &user, name, slot.hold});
    if (paused && data_frames_.size() < FrameGraph::kMostRoots && holds_data_frames(slot.value))
      data_frames_.push_back({{}, slot.value, &user, name, slot.hold});
  });
  bool found_any = first != references_.size() || first_frame != data_frames_.size();
  if (!found_any || is_function || is_script(frame)) return;
  for (; first_frame < data_frames_.size(); ++first_frame) data_frames_[first_frame].hold = -1;
  for (; first < references_.size(); ++first) references_[first].hold = -1;
}

void Holdings::add_value(Reference reference) {
  PyObject* value = reference.value;
  if (PyUnicode_CheckExact(value) && PyUnicode_GET_LENGTH(value) < kLargeSize / 8) return;
  uintptr_t address = block_of(value);
  if (address && tracker_.look_up(address, reference.block) && reference.block.size >= kLargeSize)
    references_.push_back(reference);
}

void Holdings::add_items(Reference variable) {
  each_item(variable.value, [&](PyObject* key, Py_ssize_t index, PyObject* item) {
    if (is_tensor_or_array(item))
      add_value({{}, item, variable.frame, variable.name, variable.hold, variable.value, key, index});
  });
}

Variable Holdings::variable_of(const Reference& reference) const {
  Variable variable{reference.frame->function->id, reference.frame->line->number, settled_};
  append_utf8(variable.name, reference.name);
  return variable;
}

Text Holdings::name_of(const Reference& reference) {
  Text name;
  append_utf8(name, reference.name);
  if (!reference.container) return name;
  if (reference.key && !keys_.has(reference.key)) return name + "[...]";
  if (!reference.key) {
    char index[24];
    snprintf(index, sizeof index, "[%zd]", reference.index);
    return name + index;
  }
  append_utf8(name += "['", reference.key);
  return name + "']";
}

std::vector<Variable> Holdings::owners_of(const Reference* first, const Reference* end) const {
  std::map<PyObject*, int> values, containers;  // how many references to each are explained
  std::set<std::pair<PyObject*, Py_ssize_t>> items;
  std::set<Variable> owners;
  for (const Reference* at = first; at != end; ++at) {
    if (at->hold < 0) return {};
    // Recursion can give two frames the same variable on the same line, but one edit releases both.
    bool is_new = owners.insert(variable_of(*at)).second;
    if (!at->container) {
      values[at->value] += at->hold;
      continue;
    }
    if (is_new) containers[at->container] += at->hold;
    values[at->value] += items.insert({at->container, at->index}).second;
  }
  for (auto [container, references] : containers) {
    bool releases_more = false;
    each_item(container, [&](PyObject*, Py_ssize_t, PyObject* item) {
      releases_more |= !is_harmless(item) && !is_tensor_or_array(item);
    });
    if (releases_more || !is_explained({container, references})) return {};
  }
  std::vector<Claim> claims;
  for (auto [value, references] : values) claims.push_back({value, references});
  if (!frees_block(claims)) return {};
  return {owners.begin(), owners.end()};
}

std::vector<Holdings::Block> Holdings::blocks() {
  std::stable_sort(references_.begin(), references_.end(), [](const Reference& one, const Reference& other) {
    return std::pair(-one.block.size, one.block.serial) < std::pair(-other.block.size, other.block.serial);
  });
  std::vector<Block> blocks;
  const Reference *first = references_.data(), *last = first + references_.size();
  for (const Reference* end; first != last; first = end) {
    end = std::find_if(first, last, [&](auto& other) { return other.block.address != first->block.address; });
    // The whole rather than a slice, a variable rather than an item, and otherwise the outermost.
    auto merit = [&](const Reference& one) {
      return std::pair(own_shape_of(one.value).bytes == one.block.size, !one.container);
    };
    const Reference& best =
        *std::max_element(first, end, [&](auto& one, auto& other) { return merit(one) < merit(other); });
    blocks.push_back({best.block, name_of(best), shape_of(best.value, best.block.size), owners_of(first, end),
                      is_barely_viewed(best.value, best.block.size)});
  }
  if (!data_frames_.empty()) add_blocks_of_data_frames(blocks);
  return blocks;
}

// A block that an array's variable shares with a frame has no owners by either count, and the array's name.
void Holdings::add_blocks_of_data_frames(std::vector<Block>& blocks) const {
  FrameGraph graph;
  for (const Reference& frame : data_frames_) graph.add(frame.value, frame.hold);
  std::set<uintptr_t> known;
  for (const Block& block : blocks) known.insert(block.address);
  for (const FrameGraph::Part& part : graph.parts()) {
    LiveBlock live;
    if (known.count(part.block) || !tracker_.look_up(part.block, live) || live.size < kLargeSize) continue;
    std::set<Variable> owners;
    for (size_t root = 0; root < data_frames_.size(); ++root) {
      if (part.owners >> root & 1) owners.insert(variable_of(data_frames_[root]));
    }
    blocks.push_back({live,
                      variable_of(data_frames_[part.root]).name,
                      {},
                      {owners.begin(), owners.end()},
                      is_small_part(part.viewed, live.size)});
  }
  std::stable_sort(blocks.begin(), blocks.end(),
                   [](auto& one, auto& other) { return one.size > other.size; });
}

}  // namespace proflens

#include "cpython/object_reader.h"

#include <climits>
#include <cwchar>

#include "cpython/internals.h"

#include <opcode.h>

namespace proflens {
namespace {

constexpr size_t kMostBytes = 16 << 20;  // more is taken for a torn size
constexpr int kMostModules = 1 << 15;
constexpr int kDeadCode = INT_MIN;  // as a code object's first line

Shared<destructor> real_code_dealloc;
bool paths_are_utf8 = true;

// A freed code object looks alive until its memory is reused, so it is marked.
void on_code_dealloc(PyObject* code) {
  reinterpret_cast<PyCodeObject*>(code)->co_firstlineno = kDeadCode;
  generation_of(uintptr_t(code)).fetch_add(1);
  real_code_dealloc.get()(code);
}

void append_utf8(Text& text, uint32_t character) {
  if (character < 0x80) return text.push_back(character);
  int more = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text.push_back(0xff80 >> more | character >> 6 * more);
  while (more-- > 0) text.push_back(0x80 | (character >> 6 * more & 63));
}

bool is_return(int opcode) {
#ifdef RETURN_CONST
  if (opcode == RETURN_CONST || opcode == INSTRUMENTED_RETURN_CONST) return true;
#endif
#ifdef INSTRUMENTED_RETURN_VALUE
  if (opcode == INSTRUMENTED_RETURN_VALUE) return true;
#endif
  return opcode == RETURN_VALUE || opcode == RETURN_GENERATOR;
}

}  // namespace

void watch_code_deaths() {
  if (real_code_dealloc) return;
  real_code_dealloc = PyCode_Type.tp_dealloc;
  __atomic_store_n(&PyCode_Type.tp_dealloc, &on_code_dealloc, __ATOMIC_RELEASE);
}

void note_interpreter() {
  paths_are_utf8 = wcscmp(PyInterpreterState_Get()->config.filesystem_encoding, L"utf-8") == 0;
}

bool ObjectReader::is_a(uintptr_t object, const void* type) const {
  return object && memory.word(PROFLENS_FIELD(object, PyObject, ob_type)) == at(type);
}

std::vector<uint32_t> ObjectReader::characters(uintptr_t string) const {
  PyASCIIObject head;
  if (string == at(Py_None) || !memory.read(string, head) || size_t(head.length) > kMostBytes) return {};
  PyTypeObject* type = head.ob_base.ob_type;
  if (uintptr_t(type) != at(&PyUnicode_Type) &&
      !(memory.word(PROFLENS_FIELD(type, PyTypeObject, tp_flags)) & Py_TPFLAGS_UNICODE_SUBCLASS))
    return {};
  uintptr_t data = !head.state.compact
                       ? memory.word(PROFLENS_FIELD(string, PyUnicodeObject, data))
                       : string + (head.state.ascii ? sizeof head : sizeof(PyCompactUnicodeObject));
  size_t width = head.state.kind;
  std::vector<unsigned char> units(head.length * width);
  if (width > 4 || units.empty() || !memory.read(data, units.data(), units.size())) return {};
  std::vector<uint32_t> found(head.length);
  for (size_t i = 0; i < units.size(); ++i) found[i / width] |= uint32_t{units[i]} << 8 * (i % width);
  for (uint32_t character : found) {
    if (character > 0x10ffff) return {};
  }
  return found;
}

Text ObjectReader::text(uintptr_t string) const {
  Text text;
  for (uint32_t character : characters(string)) append_utf8(text, character);
  return text;
}

Text ObjectReader::path(uintptr_t string) const {
  Text path;
  for (uint32_t character : characters(string)) {
    char encoded[MB_LEN_MAX];
    mbstate_t state{};
    if (character >= 0xdc80 && character <= 0xdcff) {  // a byte that could not be decoded
      path.push_back(character & 0xff);
    } else if (size_t size; !paths_are_utf8 && (size = wcrtomb(encoded, character, &state)) != size_t(-1)) {
      path.append(encoded, size);
    } else {
      append_utf8(path, character);
    }
  }
  return path;
}

Text ObjectReader::bytes(uintptr_t object) const {
  PyVarObject head;
  if (!memory.read(object, head) || uintptr_t(head.ob_base.ob_type) != at(&PyBytes_Type) ||
      size_t(head.ob_size) > kMostBytes)
    return {};
  Text copy(head.ob_size, '\0');
  return memory.read(PROFLENS_FIELD(object, PyBytesObject, ob_sval), copy.data(), copy.size()) ? copy
                                                                                               : Text();
}

std::vector<uintptr_t> ObjectReader::items(uintptr_t sequence) const {
  PyVarObject head;
  if (!memory.read(sequence, head)) return {};
  bool is_list = uintptr_t(head.ob_base.ob_type) == at(&PyList_Type);
  if ((!is_list && uintptr_t(head.ob_base.ob_type) != at(&PyTuple_Type)) ||
      size_t(head.ob_size) > kMostBytes / 8)
    return {};
  uintptr_t first = is_list ? memory.word(PROFLENS_FIELD(sequence, PyListObject, ob_item))
                            : PROFLENS_FIELD(sequence, PyTupleObject, ob_item);
  std::vector<uintptr_t> found(head.ob_size);
  if (found.empty() || !memory.read(first, found.data(), found.size() * sizeof first)) return {};
  return found;
}

std::vector<uintptr_t> ObjectReader::members(uintptr_t set) const {
  PySetObject head;
  if (!is_a(set, &PySet_Type) || !memory.read(set, head) || size_t(head.mask) > kMostBytes / sizeof(setentry))
    return {};
  std::vector<setentry> table(head.mask + 1);
  std::vector<uintptr_t> found;
  if (!memory.read(uintptr_t(head.table), table.data(), table.size() * sizeof(setentry))) return {};
  for (const setentry& entry : table) {
    if (entry.key && entry.hash != -1) found.push_back(uintptr_t(entry.key));
  }
  return found;
}

ObjectReader::Entries ObjectReader::entries(uintptr_t keys, int most) const {
  PyDictKeysObject head;
  if (!memory.read(keys, &head, offsetof(PyDictKeysObject, dk_indices)) || head.dk_log2_index_bytes > 32)
    return {};
  size_t words = head.dk_kind == DICT_KEYS_GENERAL ? 3 : 2;  // a hash, if any, then the key and the value
  size_t count = std::min<size_t>(head.dk_nentries, std::abs(most));
  Entries found{most < 0 ? head.dk_nentries - count : 0};
  uintptr_t start =
      PROFLENS_FIELD(keys, PyDictKeysObject, dk_indices) + (size_t{1} << head.dk_log2_index_bytes);
  std::vector<uintptr_t> copy(count * words);
  if (!count || !memory.read(start + found.first * words * 8, copy.data(), copy.size() * 8)) return {};
  for (size_t end = words; end <= copy.size(); end += words)
    found.pairs.emplace_back(copy[end - 2], copy[end - 1]);
  return found;
}

// Instances of one class share their keys, and then `values` is apart from them.
uintptr_t ObjectReader::find(uintptr_t keys, uintptr_t values, std::string_view key, int most_keys) const {
  auto [first, pairs] = entries(keys, most_keys);
  for (size_t step = 0; step < pairs.size(); ++step) {
    size_t index = most_keys < 0 ? pairs.size() - 1 - step : step;
    auto [name, value] = pairs[index];
    PyASCIIObject head;
    // A plain copy of a smaller object could run off its end.
    if (!name || (memory.is_trusted() && !is_a(name, &PyUnicode_Type)) || !memory.read(name, head)) continue;
    if ((head.state.ascii && size_t(head.length) != key.size()) || path(name) != key) continue;
    return values ? memory.word(PROFLENS_FIELD(values, PyDictValues, values) + (first + index) * 8) : value;
  }
  return 0;
}

uintptr_t ObjectReader::item(uintptr_t dict, std::string_view key, int most_keys) const {
  PyDictObject head;
  if (!is_a(dict, &PyDict_Type) || !memory.read(dict, head)) return 0;
  return find(uintptr_t(head.ma_keys), uintptr_t(head.ma_values), key, most_keys);
}

uintptr_t ObjectReader::attribute(uintptr_t instance, std::string_view name) const {
  constexpr int kMostAttributes = 64;
  uintptr_t type = instance ? memory.word(PROFLENS_FIELD(instance, PyObject, ob_type)) : 0;
  uintptr_t flags = type ? memory.word(PROFLENS_FIELD(type, PyTypeObject, tp_flags)) : 0;
  if (!(flags & Py_TPFLAGS_MANAGED_DICT)) return 0;
  uintptr_t dict = memory.word(instance - (kFreeThreaded ? 1 : 3) * sizeof dict), values = 0;
#if PY_MINOR_VERSION >= 13
  if (!dict && flags & Py_TPFLAGS_INLINE_VALUES)
    values = instance + memory.word(PROFLENS_FIELD(type, PyTypeObject, tp_basicsize));
#elif PY_MINOR_VERSION == 12
  if (dict & 1) values = std::exchange(dict, 0) + 1;
#else
  if (!dict) values = memory.word(instance - 4 * sizeof dict);
#endif
  if (!values) return item(dict, name, kMostAttributes);
  return find(memory.word(PROFLENS_FIELD(type, PyHeapTypeObject, ht_cached_keys)), values, name,
              kMostAttributes);
}

std::vector<std::pair<uintptr_t, uintptr_t>> ObjectReader::modules() const {
  return entries(memory.word(PROFLENS_FIELD(at.modules, PyDictObject, ma_keys)), -kMostModules).pairs;
}

uintptr_t ObjectReader::globals_of(uintptr_t module) const {
  return is_a(module, &PyModule_Type) ? memory.word(PROFLENS_FIELD(module, PyModuleObject, md_dict)) : 0;
}

uintptr_t ObjectReader::global(std::string_view module, std::string_view name) const {
  return item(globals_of(item(at.modules, module, kMostModules)), name, 1024);
}

std::optional<Code> ObjectReader::code(uintptr_t object, bool instructions) const {
  constexpr size_t kHead = offsetof(PyCodeObject, co_code_adaptive);
  Code code;
  code.generation = generation_of(object).load();
  PyCodeObject head, again;
  if (!memory.read(object, &head, kHead) || uintptr_t(head.ob_base.ob_base.ob_type) != at(&PyCode_Type))
    return {};
  code.name = text(uintptr_t(head.co_name));
  code.qualified_name = text(uintptr_t(head.co_qualname));
  code.file = path(uintptr_t(head.co_filename));
  code.first_line = head.co_firstlineno;
  code.is_function = head.co_flags & CO_OPTIMIZED;
  code.locations = bytes(uintptr_t(head.co_linetable));
  if (code.name.empty()) code.name.push_back('?');
  if (code.qualified_name.empty()) code.qualified_name = code.name;
  if (!instructions) return code;

  size_t units = head.ob_base.ob_size;
  if (code.first_line == kDeadCode || !units || units > kMostBytes / 2) return {};
  code.instructions = object + kHead;
  code.frame_size =
      offsetof(_PyInterpreterFrame, localsplus) + 8 * size_t(head.co_nlocalsplus + head.co_stacksize);
  code.first_offset = 2 * head._co_firsttraceable;
  code.runs_event_loop =
      code.qualified_name == "BaseEventLoop._run_once" || code.qualified_name == "Runner.run";
  code.runs_event_loop &= code.file.find("/asyncio/") != Text::npos;
  code.applies_autograd_function =
      code.qualified_name == "Function.apply" && code.file.find("/torch/autograd/") != Text::npos;
  std::vector<uint16_t> copy(units);
  ProcessMemory::Piece pieces[] = {{code.instructions, copy.data(), 2 * units}, {object, &again, kHead}};
  if (!memory.read(pieces, 2)) return {};
  for (uint16_t unit : copy) code.returns.push_back(is_return(unit));
  // It must have been the same, living object all along.
  bool same = again.co_firstlineno == head.co_firstlineno && again.co_linetable == head.co_linetable &&
              again.co_filename == head.co_filename && again.co_qualname == head.co_qualname;
  return same && generation_of(object).load() == code.generation ? std::optional(std::move(code))
                                                                 : std::nullopt;
}

}  // namespace proflens

#include "cpython/selection.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace proflens {
namespace {

constexpr size_t kMaxCachedFiles = 50'000;  // some programs compile under a new name for ever

bool lies_in(std::string_view name, std::string_view parent, char separator) {
  return starts_with(name, parent) &&
         (name.size() == parent.size() || name[parent.size()] == separator || parent.back() == separator);
}

bool any_holds(const std::vector<Text>& parents, const Text& name, char separator) {
  return std::any_of(parents.begin(), parents.end(),
                     [&](const Text& parent) { return !parent.empty() && lies_in(name, parent, separator); });
}

bool contains(const Text& text, const char* part) { return text.find(part) != Text::npos; }

Text real_path_of(const Text& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) ? Text(resolved) : Text();
}

// `python -m package.tool` runs as __main__, but is named by its spec.
Text module_name(PyObject* globals) {
  Text name = globals ? text_of(PyDict_GetItemString(globals, "__name__")) : Text();
  PyObject* spec = name == "__main__" ? PyDict_GetItemString(globals, "__spec__") : nullptr;
  Text imported_as = spec && spec != Py_None ? text_of(attribute_of(spec, "name")) : Text();
  PyErr_Clear();
  return imported_as.empty() ? name : imported_as;
}

// Notebooks and code generators keep their text only here.
bool read_from_linecache(PyObject* filename, Text& text) {
  PyObject* cache = loaded_attribute("linecache", "cache");
  PyObject* entry = cache && PyDict_Check(cache) ? PyDict_GetItem(cache, filename) : nullptr;
  if (!entry || !PyTuple_Check(entry) || PyTuple_GET_SIZE(entry) != 4) return false;
  PyObject* lines = PyTuple_GET_ITEM(entry, 2);
  if (!PyList_Check(lines)) return false;
  text = "\xef\xbb\xbf";  // says that it is UTF-8, whatever its coding comment claims
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(lines); ++i) {
    text += text_of(PyList_GET_ITEM(lines, i));
    if (text.back() != '\n') text += '\n';
  }
  return true;
}

bool read_source(PyObject* filename, const Text& path, Text& text) {
  struct stat status;  // reading a pipe, such as /dev/stdin, would take the program's input
  bool is_file = path[0] == '/' && stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  return (is_file && read_file(path.c_str(), text)) || read_from_linecache(filename, text);
}

}  // namespace

Selection::File& Selection::file_of(PyObject* filename) {
  Text name = file_system_text_of(filename);
  if (auto known = files_.find(name); known != files_.end()) return known->second;
  if (files_.size() >= kMaxCachedFiles) files_.clear();

  File file{name};
  if (!name.empty() && name[0] != '<') {
    if (name[0] != '/') file.real_path = real_path_of(rules_.starting_folder + "/" + name);
    if (file.real_path.empty()) file.real_path = real_path_of(name);
    bool tidy = name[0] == '/' && !contains(name, "/./") && !contains(name, "/../");
    if (!tidy && !file.real_path.empty()) file.path = file.real_path;
  }
  file.library = starts_with(name, "<frozen ") || contains(file.path, "/site-packages/") ||
                 contains(file.path, "/dist-packages/") ||
                 any_holds(rules_.library_folders, file.path, '/') ||
                 any_holds(rules_.library_folders, file.real_path, '/');
  return files_[name] = std::move(file);
}

bool Selection::is_generated_by_a_library(PyCodeObject* code, PyObject* globals, const Text& module) {
  Text name = file_system_text_of(code->co_filename);
  if (starts_with(text_of(code->co_qualname), "__create_fn__")) return true;  // dataclasses
  if (starts_with(name, "<attrs ") || starts_with(name, "<eval_with_key>")) return true;
  bool is_body = text_of(code->co_name) == "<module>";
  if (name == "<string>" && is_body && is_run_by_a_library(code)) return true;
  PyObject* file = globals ? PyDict_GetItemString(globals, "__file__") : nullptr;
  if (file && PyUnicode_Check(file)) return file_of(file).library;
  if (module.empty() || module == "__main__") return false;
  PyObject* spec = PyDict_GetItemString(globals, "__spec__");
  return name == "<string>" || (spec && spec != Py_None);  // namedtuple, or a module that a hook made up
}

// Whether the innermost running code that has a file of its own is a library's.
bool Selection::is_run_by_a_library(PyCodeObject* code) {
  const File* runner = nullptr;
  each_running_frame(PyThreadState_Get(), [&](PyFrameObject*, PyCodeObject* running) {
    if (!runner && running->co_filename != code->co_filename) runner = &file_of(running->co_filename);
    return !runner;
  });
  return runner && runner->library && !lies_in(runner->path, rules_.own_folder, '/');
}

Origin Selection::origin_of(PyCodeObject* code, PyObject* globals) {
  if (globals && !PyDict_Check(globals)) globals = nullptr;
  const File& file = file_of(code->co_filename);
  if (lies_in(file.path, rules_.own_folder, '/')) return Origin::kProflens;
  Text module = module_name(globals);
  Text name = text_of(code->co_qualname), full_name = module + "." + name;
  auto named_in = [&](const Names& names) {
    return any_holds(names.modules, full_name, '.') ||
           (module == "__main__" && any_holds(names.modules, name, '.')) ||
           any_holds(names.paths, file.path, '/') || any_holds(names.paths, file.real_path, '/');
  };
  if (named_in(rules_.exclude)) return Origin::kExcluded;
  bool generated = file.path[0] == '<' && !starts_with(file.path, "<frozen ");
  if (!generated && named_in(rules_.include)) return Origin::kUser;
  if (file.library) return Origin::kLibrary;
  return generated && is_generated_by_a_library(code, globals, module) ? Origin::kLibrary : Origin::kUser;
}

uint32_t Selection::source_of(PyCodeObject* code) {
  File& file = file_of(code->co_filename);
  // A module's body has just been compiled, perhaps from a new text.
  if (file.source && PyUnicode_CompareWithASCIIString(code->co_name, "<module>") != 0) return file.source;
  Text text;
  bool found = read_source(code->co_filename, file.path, text);
  return file.source = recording_.add_source(file.path, found ? &text : nullptr);
}

}  // namespace proflens

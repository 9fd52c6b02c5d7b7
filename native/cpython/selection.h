// Which code is the user's, and its text as it ran.
//
// This is native because it is decided in the middle of an event, where running Python code could hit
// the recursion limit, take a Ctrl-C or show up in the user's debugger.
#pragma once

#include <map>
#include <vector>

#include "cpython/code_info.h"
#include "profile/recording.h"

namespace proflens {

struct Names {
  std::vector<Text> modules, paths;  // dotted names and files; each also covers what lies below it
};

struct Rules {
  Text own_folder, starting_folder;
  std::vector<Text> library_folders;
  Names include, exclude;
};

enum class Origin { kProflens, kExcluded, kLibrary, kUser };

class Selection {
 public:
  Selection(Rules rules, Recording& recording) : rules_(std::move(rules)), recording_(recording) {}

  // All of these need a PythonStateGuard. `globals` may be null.
  Origin origin_of(PyCodeObject* code, PyObject* globals);
  const Text& path_of(PyCodeObject* code) { return file_of(code->co_filename).path; }
  uint32_t source_of(PyCodeObject* code);

 private:
  struct File {
    Text path, real_path;
    bool library;
    uint32_t source = 0;
  };

  File& file_of(PyObject* filename);
  bool is_run_by_a_library(PyCodeObject* code);
  bool is_generated_by_a_library(PyCodeObject* code, PyObject* globals, const Text& module);

  const Rules rules_;
  Recording& recording_;
  std::map<Text, File> files_;
};

}  // namespace proflens

// Which code is the user's, what it is called, and its text as it ran. The tracer and the sampler both ask
// here, under the collector's lock.
//
// This is native because it is decided in the middle of an event or without the GIL, where Python code
// could hit the recursion limit, take a Ctrl-C or show up in the user's debugger.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "profile/totals.h"
#include "sampler/interpreter_reader.h"
#include "support/flat_map.h"

namespace proflens {

class Recording;

struct Names {
  std::vector<Text> modules, paths;  // dotted names and files; each also covers what lies below it
};

struct Rules {
  Text own_folder, starting_folder;
  std::vector<Text> library_folders;
  Names include, exclude;
  bool only_chosen = false;  // nothing but the code that was chosen one by one
  Text root_folder;          // under which another mount namespace has its files, or empty
};

enum class Choice : uint8_t { kByRules, kIncluded, kExcluded };

enum class Origin {
  kUser,
  kLibrary,
  kImport,    // importlib's entry, which stands for a whole import
  kCompiler,  // torch.compile's entry, which stands for a whole compilation
  kRecorder,  // ours, doing work that the program would not have done
  kHidden,    // excluded, the rest of importlib, or one of our wrappers
};

// A code object, with a frame that runs it.
struct RunningCode {
  const Code& code;
  const RawFrame& frame;
  const InterpreterReader& reader;
};

class Selection {
 public:
  Selection(Rules rules, Recording& recording) : rules_(std::move(rules)), recording_(recording) {}

  // The tracer keeps choices with each code object. The sampler has only copies, and so goes by names.
  void choose(const Code& code, Choice choice);
  Choice choice_of(const Code& code) const;
  uint64_t choices_made() const { return choices_made_; }

  Origin origin_of(const RunningCode& running, Choice choice);
  bool is_users_module(const Text& name, const Text& file);  // whatever is excluded from measurement
  uint32_t label_of(const RunningCode& running, Origin origin);
  uint32_t label_of_import(const Text& module);
  // A module's body has just been compiled, perhaps from a new text: `just_compiled` reads that.
  Function& function_of(const RunningCode& running, bool just_compiled);
  // Keeps the text of a file of the user's now, since it may be edited before its code is first seen.
  void note_import(const Text& name, const InterpreterReader& reader);

 private:
  struct File {
    Text name, path, real_path;
    bool library;
    uint32_t source = 0;
    std::pair<uintptr_t, Text> body = {};  // the last one sampled: its instructions' address and locations
  };

  Text real_path_of(const Text& path) const;
  bool read_source(const Text& path, Text& text) const;
  bool is_surplus(const Code& code);
  File& file_named(const Text& name);
  File& file_of(const RunningCode& running);
  uint32_t source_of(File& file, const InterpreterReader& reader, bool anew);
  bool is_generated_by_a_library(const RunningCode& running, const ModuleNames& module);
  Origin origin_by_rules(const RunningCode& running, const File& file);

  const Rules rules_;
  Recording& recording_;
  std::map<Text, File> files_;
  FlatMap<bool> generated_;
  std::map<std::tuple<int, Text, Text>, Choice> choices_;
  uint64_t choices_made_ = 0;
};

}  // namespace proflens

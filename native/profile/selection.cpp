#include "profile/selection.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "platform/other_process.h"
#include "profile/recording.h"
#include "support/hash.h"

namespace proflens {
namespace {

constexpr size_t kMaxCachedFiles = 50'000;  // some programs compile under a new name for ever
constexpr size_t kMostGenerated = 2'000;    // functions and bodies without a file, each with its own figures
constexpr std::string_view kPickledFile = "<dynamic-code>";  // what cloudpickle makes of a function's file

bool lies_in(std::string_view name, std::string_view parent, char separator) {
  return starts_with(name, parent) &&
         (name.size() == parent.size() || name[parent.size()] == separator || parent.back() == separator);
}

bool any_holds(const std::vector<Text>& parents, const Text& name, char separator) {
  return std::any_of(parents.begin(), parents.end(),
                     [&](const Text& parent) { return !parent.empty() && lies_in(name, parent, separator); });
}

bool contains(const Text& text, const char* part) { return text.find(part) != Text::npos; }

bool is_generated(const Text& path) { return starts_with(path, "<") && !starts_with(path, "<frozen "); }

// Code that was made by `exec` has the globals of a file that it is not written in.
bool is_written_in(const Code& code, std::string_view text) {
  if (starts_with(code.qualified_name, "__create_fn__")) return false;
  size_t start = 0;
  for (int line = 1; line < code.first_line && start != text.npos; ++line) {
    start = text.find('\n', start);
    start += start != text.npos;
  }
  if (start == text.npos) return false;
  std::string_view word = code.name == "<lambda>" ? "lambda"
                          : code.name[0] == '<'   ? "for"
                                                  : std::string_view(code.name);
  return text.substr(start, 2000).find(word) != text.npos;  // decorators may come first
}

}  // namespace

Text Selection::real_path_of(const Text& path) const {
  if (!rules_.root_folder.empty()) return path;
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) ? Text(resolved) : Text();
}

bool Selection::read_source(const Text& path, Text& text) const {
  if (!rules_.root_folder.empty()) return path[0] == '/' && read_file_under(rules_.root_folder, path, text);
  struct stat status;  // reading a pipe, such as /dev/stdin, would take the program's input
  return path[0] == '/' && stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         read_file(path.c_str(), text);
}

void Selection::choose(const Code& code, Choice choice) {
  Choice& known = choices_[{code.first_line, code.qualified_name, code.file}];
  if (known != Choice::kExcluded && std::exchange(known, choice) != choice) ++choices_made_;
}

Choice Selection::choice_of(const Code& code) const {
  if (choices_.empty()) return Choice::kByRules;
  auto found = choices_.find({code.first_line, code.qualified_name, code.file});
  return found == choices_.end() ? Choice::kByRules : found->second;
}

Selection::File& Selection::file_named(const Text& name) {
  if (auto known = files_.find(name); known != files_.end()) return known->second;
  File file{name, name};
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

// A program can generate code for ever. Past the cap, all that is new is one library function.
bool Selection::is_surplus(const Code& code) {
  if (!is_generated(code.file) || code.file == kPickledFile) return false;
  uint64_t key = hash_of({std::hash<std::string_view>()(code.file),
                          std::hash<std::string_view>()(code.qualified_name), uint64_t(code.first_line)});
  if (generated_.size() < kMostGenerated) generated_[key] = true;
  return !generated_.find(key);
}

Selection::File& Selection::file_of(const RunningCode& running) {
  if (files_.size() >= kMaxCachedFiles) files_.clear();
  if (running.code.file == kPickledFile) {
    File& home = file_named(running.reader.module_of(running.frame).file);
    Text text;
    if (read_source(home.path, text) && is_written_in(running.code, text)) return home;
  }
  return file_named(running.code.file);
}

bool Selection::is_generated_by_a_library(const RunningCode& running, const ModuleNames& module) {
  const Code& code = running.code;
  if (starts_with(code.qualified_name, "__create_fn__")) return true;  // dataclasses
  if (starts_with(code.file, "<attrs ") || starts_with(code.file, "<eval_with_key>")) return true;
  if (code.file == "<internal>") return true;  // DuckDB's
  if (code.file == "<string>" && code.name == "<module>") {
    const File& runner = file_named(running.reader.file_that_runs(running.frame));
    if (runner.library && !lies_in(runner.path, rules_.own_folder, '/')) return true;
  }
  if (!module.file.empty()) return file_named(module.file).library;
  if (module.name.empty() || module.name == "__main__") return false;
  return code.file == "<string>" || module.has_spec;  // namedtuple, or a module that a hook made up
}

bool Selection::is_users_module(const Text& name, const Text& file_name) {
  const File& file = file_named(file_name);
  if (lies_in(file.path, rules_.own_folder, '/')) return false;
  return !file.library || any_holds(rules_.include.modules, name, '.') ||
         any_holds(rules_.include.paths, file.path, '/') ||
         any_holds(rules_.include.paths, file.real_path, '/');
}

Origin Selection::origin_by_rules(const RunningCode& running, const File& file) {
  if (lies_in(file.path, rules_.own_folder, '/'))
    return lies_in(file.path, rules_.own_folder + "/recorder", '/') ? Origin::kRecorder : Origin::kHidden;
  bool generated = is_generated(file.path);
  bool needs_module = generated || !rules_.include.modules.empty() || !rules_.exclude.modules.empty();
  ModuleNames module = needs_module ? running.reader.module_of(running.frame) : ModuleNames();
  if (!module.imported_as.empty()) module.name = module.imported_as;
  const Text &name = running.code.qualified_name, full_name = module.name + "." + name;
  auto named_in = [&](const Names& names) {
    return any_holds(names.modules, full_name, '.') ||
           (module.name == "__main__" && any_holds(names.modules, name, '.')) ||
           any_holds(names.paths, file.path, '/') || any_holds(names.paths, file.real_path, '/');
  };
  if (named_in(rules_.exclude)) return Origin::kHidden;
  if (!generated && named_in(rules_.include)) return Origin::kUser;
  return file.library || (generated && is_generated_by_a_library(running, module)) ? Origin::kLibrary
                                                                                   : Origin::kUser;
}

Origin Selection::origin_of(const RunningCode& running, Choice choice) {
  if (choice == Choice::kExcluded) return Origin::kHidden;
  if (choice != Choice::kIncluded && is_surplus(running.code)) return Origin::kLibrary;
  const File& file = file_of(running);
  Origin origin = origin_by_rules(running, file);
  bool is_ours = lies_in(file.path, rules_.own_folder, '/');
  if (choice == Choice::kIncluded && (origin != Origin::kHidden || is_ours)) return Origin::kUser;
  if (origin == Origin::kUser && rules_.only_chosen) return Origin::kLibrary;
  if (origin != Origin::kLibrary) return origin;
  if (starts_with(file.path, "<frozen importlib._bootstrap"))
    return running.code.name == "_find_and_load" ? Origin::kImport : Origin::kHidden;
  return running.code.qualified_name == "CatchErrorsWrapper.__call__" ? Origin::kCompiler : origin;
}

uint32_t Selection::label_of(const RunningCode& running, Origin origin) {
  const Code& code = running.code;
  if (origin == Origin::kLibrary && is_surplus(code))
    return recording_.label(CallKind::kFunction, "(more generated code)", "", 0, Category::kLibrary);
  const Text& path = file_of(running).path;
  Text name = code.qualified_name;
  // dataclasses, namedtuple and attrs compile a method from text, and then name only its function.
  if (origin != Origin::kUser && is_generated(path)) {
    if (Text given = running.reader.function_name_of(running.frame); !given.empty()) name = given;
    if (starts_with(name, "__create_fn__.")) name = code.name;
  }
  Category category = origin == Origin::kUser       ? Category::kUser
                      : origin == Origin::kCompiler ? Category::kCompile
                                                    : Category::kLibrary;
  return recording_.label(CallKind::kFunction, name, path, code.first_line, category);
}

uint32_t Selection::label_of_import(const Text& module) {
  return recording_.label(CallKind::kFunction, "import " + module, "", 0, Category::kImport);
}

Function& Selection::function_of(const RunningCode& running, bool just_compiled) {
  const Code& code = running.code;
  uint32_t label = label_of(running, Origin::kUser);
  File& file = file_of(running);
  bool is_new_body = just_compiled && code.name == "<module>";
  // The sampler's cache can lose a body and meet it again, long after its file was edited. Looking for the
  // text of each `eval` would be dear, and find none.
  if (is_new_body && code.serial) {
    std::pair body(code.instructions, code.locations);
    is_new_body = file.name != "<string>" && std::exchange(file.body, body) != body;
  }
  uint32_t source = source_of(file, running.reader, is_new_body);
  bool is_def = code.is_function && code.qualified_name.back() != '>';
  return recording_.function(label, source, code.first_line, code.last_line(), is_def);
}

void Selection::note_import(const Text& name, const InterpreterReader& reader) {
  if (!ends_with(name, ".py")) return;
  File& file = file_named(name);
  if (!file.library && !lies_in(file.path, rules_.own_folder, '/')) source_of(file, reader, false);
}

uint32_t Selection::source_of(File& file, const InterpreterReader& reader, bool anew) {
  if (file.source && !anew) return file.source;
  Text text;
  // Notebooks and code generators keep their text only in linecache.
  bool found = read_source(file.path, text) || !(text = reader.text_in_linecache(file.name)).empty();
  return file.source = recording_.add_source(file.path, found ? &text : nullptr);
}

}  // namespace proflens

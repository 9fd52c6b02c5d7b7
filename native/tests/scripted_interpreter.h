// An interpreter with one thread, whose frames a test dictates.
#pragma once

#include <map>

#include "profile/threads.h"
#include "sampler/interpreter_reader.h"

namespace proflens {

class ScriptedInterpreter : public InterpreterReader {
 public:
  // A function whose name starts with `lib_` is a library's, and `_find_and_load` imports `module`.
  struct Frame {
    Text function;
    int line;
    const char* module = nullptr;
  };

  // The outermost first. A frame is known by its depth.
  void run(const std::vector<Frame>& frames) {
    stack_.frames.clear();
    for (const Frame& frame : frames) {
      const Code& code = code_named(frame.function);
      uintptr_t instruction = code.instructions + 2 * (frame.line - 1);
      stack_.frames.push_back(
          {stack_.frames.size() + 1, uintptr_t(&code), instruction, 0, 0, uintptr_t(frame.module)});
    }
  }

  const PythonStack& stack() const { return stack_; }

  const Code* code_of(const RawFrame& frame) override {
    const Code* code = reinterpret_cast<const Code*>(frame.code);
    return code->name == "unreadable" ? nullptr : code;
  }
  Text first_argument_of(const RawFrame& frame) const override {
    return reinterpret_cast<const char*>(frame.first_local);
  }
  void read_own_stack(PythonStack& stack) override { stack = stack_; }
  Reading read_stack(PythonThread&, PythonStack& stack) override { return stack = stack_, Reading::kDone; }
  PythonThread own_thread() const override { return {1, 1, this_system_id()}; }

  bool is_readable() const override { return true; }
  GilState read_gil() const override { return {}; }
  bool is_part_of_gil(uintptr_t) const override { return false; }
  uint64_t threads_version() const override { return 0; }
  bool read_threads(std::vector<PythonThread>&) const override { return false; }
  bool read_own_frame(RawFrame&) const override { return false; }
  ModuleNames module_of(const RawFrame&) const override { return {}; }
  Text function_name_of(const RawFrame&) const override { return {}; }
  Text file_that_runs(const RawFrame&) const override { return {}; }
  Text text_in_linecache(const Text&) const override { return {}; }
  ThreadInfo thread_started_by(const RawFrame&) const override { return {}; }
  uintptr_t context_around(uintptr_t) const override { return 0; }
  std::vector<uintptr_t> read_tasks(const std::vector<PythonThread>&) override { return {}; }
  bool read_awaits(uintptr_t, std::vector<RawFrame>&) override { return false; }
  bool task_runner(RawFrame&) override { return false; }
  std::vector<Text> newly_imported_files() override { return {}; }

 private:
  // Each has 50 instructions, one to a line.
  const Code& code_named(const Text& name) {
    auto [found, is_new] = codes_.try_emplace(name);
    Code& code = found->second;
    if (!is_new) return code;
    code.name = code.qualified_name = name;
    code.file = name == "_find_and_load"    ? "<frozen importlib._bootstrap>"
                : starts_with(name, "lib_") ? "/site-packages/library.py"
                                            : "program.py";
    code.first_line = 1;
    code.is_function = true;
    code.serial = codes_.size();
    code.instructions = code.serial << 16;
    constexpr char kOneUnitWithoutColumns = char(0x80 | 13 << 3);
    for (int line = 1; line <= 50; ++line) code.locations += {kOneUnitWithoutColumns, char(line > 1 ? 2 : 0)};
    return code;
  }

  std::map<Text, Code> codes_;
  PythonStack stack_;
};

}  // namespace proflens

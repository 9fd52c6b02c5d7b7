// The reader, for an interpreter in another process, which tells us nothing by itself.
#pragma once

#include <bitset>

#include "cpython/python_reader.h"
#include "platform/other_process.h"

namespace proflens {

class OutsideReader final : public PythonReader {
 public:
  using Opcodes = std::bitset<256>;

  // `native_calls` are the instructions that may call a compiled function.
  OutsideReader(const OtherProcess& process, std::unique_ptr<InterpreterAddresses> addresses,
                Opcodes native_calls);

  pid_t other_process() const override { return process_.pid; }
  bool is_readable() const override { return process_.runs_same_program(); }
  PythonThread own_thread() const override { return {0, 0, process_.pid}; }
  void read_own_stack(PythonStack& stack) override { stack = {}; }
  Reading read_stack(PythonThread& thread, PythonStack& stack) override;
  const Code* code_of(const RawFrame& frame) override;
  bool is_in_native_call(const RawFrame& innermost) const override;
  std::vector<Text> newly_imported_files() override { return {}; }

 private:
  // What tells a code object from a later one at its address. Its strings may be at the same ones too.
  struct Identity {
    uintptr_t strings[3];
    int first_line;
    size_t sizes[3];
    char starts[3][96];
    uint64_t checked_in;
  };

  bool read_identity(uintptr_t code, Identity& identity) const;

  const OtherProcess process_;
  const std::unique_ptr<InterpreterAddresses> addresses_;
  const Opcodes native_calls_;
  FlatMap<Identity> identities_;
  uint64_t readings_ = 1;
};

}  // namespace proflens

// This interpreter, read as sampler/interpreter_reader.h describes.
#pragma once

#include <memory>
#include <set>

#include "cpython/internals.h"
#include "cpython/object_reader.h"
#include "sampler/interpreter_reader.h"
#include "support/flat_map.h"

namespace proflens {

class PythonReader : public InterpreterReader {
 public:
  // These need the GIL. The first is for any later use; the second copies plainly, and only serves
  // questions about what is running while the caller keeps the GIL.
  static PythonReader& of_this_process();
  static const PythonReader& under_gil();

  const ObjectReader& objects() const { return objects_; }

  // python_reader.cpp
  bool is_readable() const override { return memory_.is_readable(); }
  GilState read_gil() const override;
  bool is_part_of_gil(uintptr_t address) const override;
#ifdef Py_GIL_DISABLED
  bool is_attached(uintptr_t thread) const override;
#endif
  uint64_t threads_version() const override;
  bool read_threads(std::vector<PythonThread>& threads) const override;
  PythonThread own_thread() const override;
  const Code* code_of(const RawFrame& frame) override;
  void forget_codes() { codes_ = {}, copy_distances_ = {}; }
  ModuleNames module_of(const RawFrame& frame) const override;
  Text function_name_of(const RawFrame& frame) const override;
  Text first_argument_of(const RawFrame& frame) const override;
  Text text_in_linecache(const Text& file) const override;
  ThreadInfo thread_started_by(const RawFrame& outermost) const override;
  uintptr_t context_around(uintptr_t context) const override;
  std::vector<Text> newly_imported_files() override;

  // python_reader_stacks.cpp
  Reading read_stack(PythonThread& thread, PythonStack& stack) override;
  void read_own_stack(PythonStack& stack) override;
  bool own_frames_stay(const RawFrame& innermost, const RawFrame& outer) const override;
  std::optional<RawFrame> read_own_returned_frame(const PythonStack& stack) override;
  bool read_own_frame(RawFrame& frame) const override;
  Text file_that_runs(const RawFrame& frame) const override;

  // python_reader_tasks.cpp
  std::vector<uintptr_t> read_tasks(const std::vector<PythonThread>& threads) override;
  bool read_awaits(uintptr_t task, std::vector<RawFrame>& frames) override;
  bool is_finished(uintptr_t task) override;
  bool task_runner(RawFrame& frame) override;

  // python_reader_operands.cpp
  std::vector<Operand> read_operands(const RawFrame& frame) override;

 protected:
  PythonReader(const ProcessMemory& memory, const InterpreterAddresses& at);
  static RawFrame raw_frame(uintptr_t address, const _PyInterpreterFrame& frame);
  // Free-threaded, a thread runs its own copy of the bytecode. These two give the same instruction in the
  // original. The first remembers where the copies lie; the second is safe in a signal handler.
  RawFrame placed_frame(uintptr_t address, const _PyInterpreterFrame& frame);
  RawFrame freshly_placed_frame(uintptr_t address, const _PyInterpreterFrame& frame) const;

 private:
  struct TypeInfo {
    Text name;
    bool is_iterator;
  };

  // A stretch of memory as it was at one moment.
  struct Window {
    uintptr_t start = 0;
    size_t size = 0;
    alignas(8) char bytes[16 << 10];
  };

  enum class Walk { kDone, kHasReturned, kTorn };

  explicit PythonReader(const ProcessMemory& memory);
  static bool is_entry_marker(const _PyInterpreterFrame& frame);
  uintptr_t innermost_frame(const PyThreadState& state) const;
  bool copy_frame(uintptr_t address, const PyThreadState& state, _PyInterpreterFrame& frame);
  bool is_called_by(const RawFrame& generator, const RawFrame& caller) const;
  Walk walk(uintptr_t innermost, const PyThreadState& state, bool is_last_try, bool trust_returns,
            PythonStack& stack);
  uintptr_t coroutine_of(uintptr_t task);
  const TypeInfo* type_at(uintptr_t address);  // good until the next call
  std::optional<Operand> operand_at(uintptr_t address, int wrappers);
  void add_operands(const RawFrame& frame, int wrappers, std::vector<Operand>& operands);

  const ObjectReader objects_;
  const ProcessMemory& memory_ = objects_.memory;
  const InterpreterAddresses& at_ = objects_.at;
  const ProcessMemory static_memory_;  // for the runtime's struct, which never goes in this process
  const pid_t made_in_;

  FlatMap<std::unique_ptr<Code>> codes_;  // by address
  FlatMap<uintptr_t> copy_distances_;  // from the original bytecode, by a code's serial and the copy's index
  uint64_t last_serial_ = 0;
  Window chunk_, page_;
  FlatMap<bool> modules_seen_;
  FlatMap<TypeInfo> types_;
  std::set<Text, std::less<>> installed_packages_;
  mutable uintptr_t linecache_ = 0;
  uintptr_t task_set_ = 0, task_runner_ = 0;
  std::optional<ptrdiff_t> coroutine_offset_;
};

}  // namespace proflens

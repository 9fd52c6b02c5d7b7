// What the core reads of an interpreter, without its GIL. cpython/ implements it, and tests can script it.
//
// Addresses here are never followed directly: the program may free or change anything at any moment.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "sampler/code.h"
#include "sampler/operand.h"

namespace proflens {

struct RawFrame {
  uintptr_t address, code, instruction;
  uintptr_t globals, function, first_local;
};

struct PythonStack {
  static constexpr size_t kMostFrames = 1024;

  std::vector<RawFrame> frames;  // the outermost first
  bool is_cut = false;           // it was deeper, and these are the innermost
  uintptr_t context = 0;         // an asyncio task runs in one of its own
};

struct PythonThread {
  uintptr_t address;
  uint64_t id;
  int system_id;  // on 3.11 it is its creator's until it starts, so each reading of its stack renews it
};

struct GilState {
  uintptr_t holder = 0;  // a PythonThread's address, or 0
  bool collecting = false;
  bool stops_the_world = false;  // there is no GIL, and the holder has made all other threads wait
};

struct ThreadInfo {
  Text name;
  bool is_daemon = false;
};

struct ModuleNames {
  Text name, file;
  Text imported_as;  // `python -m package.tool` runs as __main__
  bool has_spec = false;
};

// One instance serves the collector's lock. The methods marked const need no lock.
class InterpreterReader {
 public:
  virtual ~InterpreterReader() = default;

  virtual pid_t other_process() const { return 0; }  // 0 if the interpreter is this process's
  virtual bool is_readable() const = 0;
  virtual GilState read_gil() const = 0;
  virtual bool is_part_of_gil(uintptr_t address) const = 0;
  // Free-threaded, many threads at once are where they would hold the GIL. Safe in a signal handler.
  virtual bool is_attached(uintptr_t /*thread*/) const { return false; }
  // `version` changes whenever a thread has been added.
  virtual uint64_t threads_version() const = 0;
  virtual bool read_threads(std::vector<PythonThread>& threads) const = 0;

  enum class Reading { kDone, kTorn, kEnded };
  virtual Reading read_stack(PythonThread& thread, PythonStack& stack) = 0;
  // Of the calling thread, quickly. It is empty outside Python code.
  virtual void read_own_stack(PythonStack& stack) = 0;
  // Whether the calling thread still runs the code of `innermost` there, while `outer` has not moved.
  virtual bool own_frames_stay(const RawFrame& /*innermost*/, const RawFrame& /*outer*/) const {
    return false;
  }
  // Above that stack, the frame of a function that has returned, while its variables are being released.
  virtual std::optional<RawFrame> read_own_returned_frame(const PythonStack&) { return {}; }
  virtual PythonThread own_thread() const = 0;
  virtual bool read_own_frame(RawFrame& frame) const = 0;  // the innermost; safe in a signal handler

  // Null if the frame's code is gone, or its instruction lies elsewhere. Good until the next call.
  virtual const Code* code_of(const RawFrame& frame) = 0;

  // An estimate, for a running thread of another process, whose instruction pointer cannot be had.
  virtual bool is_in_native_call(const RawFrame&) const { return false; }

  // Each is empty where it is unknown.
  virtual std::vector<Operand> read_operands(const RawFrame&) { return {}; }  // from the bottom
  virtual ModuleNames module_of(const RawFrame& frame) const = 0;
  virtual Text function_name_of(const RawFrame& frame) const = 0;
  virtual Text file_that_runs(const RawFrame& frame) const = 0;  // the nearest caller's that is another
  virtual Text first_argument_of(const RawFrame& frame) const = 0;
  virtual Text text_in_linecache(const Text& file) const = 0;
  virtual ThreadInfo thread_started_by(const RawFrame& outermost) const = 0;
  virtual uintptr_t context_around(uintptr_t context) const = 0;

  // The files of the modules that were imported since the last call, outside site-packages. Only the sampler
  // asks, with no lock.
  virtual std::vector<Text> newly_imported_files() = 0;

  // asyncio's tasks, in no order, and the frames of one that is suspended at an await.
  virtual std::vector<uintptr_t> read_tasks(const std::vector<PythonThread>& threads) = 0;
  virtual bool read_awaits(uintptr_t task, std::vector<RawFrame>& frames) = 0;
  virtual bool is_finished(uintptr_t) { return false; }
  virtual bool task_runner(RawFrame& frame) = 0;  // stands for the frame that a running task has above it
};

}  // namespace proflens

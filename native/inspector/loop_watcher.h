// Follows the passes of the user's loops, and has each judged by its LoopSamples. A function that a library
// keeps calling stands for a loop that is out of sight. So does a library's own `for` loop, if it runs a
// torch module.
//
// Under tracing, the passes are a line's hits. Under sampling they are worked out from the thread's frames,
// each time that memory grows. Everything here needs the collector's lock.
//
// Only sampling follows a library's own loop, such as that of `Trainer.evaluate`.
#pragma once

#include <map>

#include "cpython/loops.h"
#include "memory/loop_samples.h"
#include "profile/thread_stack.h"

namespace proflens {

class Session;

struct Loop {
  // An iterator gives passes exactly. Otherwise a frame only shows that it has come round, at least once,
  // since memory last grew; that is every pass if each makes a tensor or a large block.
  bool is_counted() const { return !guesses && 10 * sparse_turns <= turns; }

  const Function* function;
  int line;
  bool is_call;
  Text library;  // the function whose loop it is, if that runs under the user's line
  const Line* traced = nullptr;
  LoopSamples samples;
  int64_t passes = 0;
  int64_t runs = 0;          // how often it was seen to begin
  int64_t left = -1;         // passes that its iterator still had, if it says
  int64_t turns = 0;         // of its passes, those that no iterator counted
  int64_t sparse_turns = 0;  // of those, the ones with no new listed block
  int64_t guesses = 0;       // times that memory grew again at the very same instruction
  int64_t searched_ns = 0;
  uint64_t serial = 0;                                                  // the tracker's, at the last pass
  int64_t began_ns = nanoseconds(CLOCK_MONOTONIC), last_ns = began_ns;  // its first pass, and its latest
  bool told = false;                                                    // the probe knows that it rises
  const void* due_in = nullptr;  // a frame that runs it, while the probe has a verdict to hear
  int times_due = 0;             // since it last heard one
};

class LoopWatcher {
 public:
  explicit LoopWatcher(Session& session);

  // Under tracing. Returns the hit at which it wants the line again.
  int64_t visit(const Line& line);
  // Under sampling. Returns whether it needs a safe point.
  bool before_growth(const ThreadStack& stack);
  void read_loops(const std::vector<UserFrame>& frames);            // at that safe point
  void follow_at_safe_point(const std::vector<UserFrame>& frames);  // for growth that no hook has seen

  std::vector<Loop> loops;
  int64_t hidden = 0;  // see ResidentParts
  bool has_due = false;
  int64_t wasted_ns = 0;  // on searches for guessed passes that turned out to be none
  uint64_t settled = 0;   // the blocks up to this serial come from passes that are over

 private:
  static constexpr size_t kNoLoop = SIZE_MAX;

  // What is known of one function's code.
  struct Code {
    const PyCodeObject* code = nullptr;
    Py_ssize_t size = 0;
    int requests = 0;  // for a safe point, to read its loops
    bool is_read = false;
    std::vector<CodeLoop> loops;
    const Line* first = nullptr;  // under tracing
  };

  // Where one frame stood in one loop when memory last grew.
  struct Cursor {
    int unit;
    std::optional<IteratorPosition> position;
    uint64_t variables, caller, site;  // digests
    uint32_t torch_call;
  };

  bool follow(const std::vector<UserFrame>& frames, bool samples);
  template <typename Visit>
  void each_driver(const std::vector<UserFrame>& frames, Visit visit);
  bool follow_drivers(const std::vector<UserFrame>& frames);
  Code& code_of(uint64_t key, const PyCodeObject* running);
  void follow_loop(const UserFrame& user, RunningFrame frame, const Code& code, size_t index, bool samples);
  void follow_calls(const UserFrame& user, const Code& code, bool samples);
  Cursor* cursor_of(const Loop& loop, const void* frame, bool& is_new);
  Loop* loop_at(const Function& function, int line, bool is_call);
  Loop* library_loop_at(const UserFrame& user, PyCodeObject* code, int line);
  void count_turn(Loop& loop);
  void sample(Loop& loop, const void* frame);
  bool is_too_frequent();

  Session& session_;
  AllocationTracker& tracker_;
  FlatMap<Code> codes_;      // by function; a library's by its address
  FlatMap<size_t> indexes_;  // in `loops`, by function, line and kind
  FlatMap<Cursor> cursors_;  // by loop and frame
  std::vector<UserFrame> frames_;
  int events_ = 0, to_skip_ = 0;
  int64_t burst_start_ = 0;
  uint64_t large_at_drivers_ = 0;
  uint32_t call_at_drivers_ = 0;
};

}  // namespace proflens

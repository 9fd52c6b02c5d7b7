// Where one thread was last seen: its frames, with its open ranges in between, as an interned stack.
// Only what has changed since the last time is looked up again. All of it needs the collector's lock.
#pragma once

#include "profile/stack_table.h"

namespace proflens {

struct UserFrame {
  const void* address;
  Function* function;
  Line* line;
};

class ThreadStack {
 public:
  ThreadStack(StackTable& table, InterpreterReader& reader, Node& root)
      : table_(table), reader_(reader), root_(table.root(root)), position_(root_) {}

  // These frames are around the recording, not in it. Each counts only once it has moved on.
  void set_base(const PythonStack& stack);
  // False if a frame cannot be read. The stack then ends above it.
  bool move(const PythonStack& stack);

  // Whether a move would change only the libraries' frames below the innermost line of the user's.
  bool is_on_same_line(const PythonStack& stack);
  // The same for the calling thread, from two frames alone. It may say no where that would say yes.
  bool stays_where_checked() const {
    return checked_.line == entry().user_line && checked_.line &&
           reader_.own_frames_stay(checked_.innermost, checked_.users);
  }

  StackTable::Position position() const { return position_; }
  const StackEntry& entry() const { return table_[position_.stack]; }
  Instruction user_instruction() const;  // of the innermost user frame
  // The id of the line that made autograd's newest operation, or 0. A custom function's operation is made by
  // the line that applies it, before its own lines run.
  uint32_t operation_line() const;
  void user_frames(std::vector<UserFrame>& found) const;
  // Where this thread's event loop calls its tasks, if it runs one.
  std::optional<StackTable::Position> event_loop() const;

  // Each follows a move to the calling thread's own stack, and returns the range's node or null.
  Node* open_range(uint64_t identity, uint32_t label, uintptr_t task, const PythonStack& stack);
  Node* close_range(uint64_t identity, const PythonStack& stack);
  bool drop_range(uint64_t identity);  // from another thread
  bool has_ranges() const { return ranges_.size(); }
  // Calls visit(node) for the open ranges of each task that was not running.
  template <typename Visit>
  void each_suspended_range(Visit visit) {
    ranges_.each([&](uint64_t task, std::vector<Range>& ranges) {
      if (task == kNoTask || task == context_) return;
      for (Range& range : ranges) {
        if (range.node) visit(*range.node);
      }
    });
  }

 private:
  static constexpr uint64_t kNoTask = 1;
  static constexpr size_t kMostLibraryCodes = 4096;

  struct FrameKey {
    uintptr_t address, code, instruction;
    bool is_same_call(const RawFrame& frame) const { return address == frame.address && code == frame.code; }
  };

  // A frame, or with no code a range, whose identity is its address.
  struct Level {
    FrameKey key;
    uintptr_t first_local;  // counts only for an import, which it names
    uint32_t generation;
    int offset;
    bool adds_entry, is_event_loop, is_autograd_function;
    StackTable::Position position;
  };

  // It lies below as many frames as are left of those that it was opened in.
  struct Range {
    uint64_t identity;
    uint32_t label;
    std::vector<FrameKey> opened_in;
    Node* node;
  };

  std::vector<const Range*> running_ranges(uintptr_t context);
  bool add_frame(size_t level, const RawFrame& frame, bool was_running);
  void add_range(size_t level, const Range& range);
  StackTable::Position position_above(size_t level) const {
    return level ? levels_[level - 1].position : start_;
  }
  Node* node_of(uint64_t range) const;
  bool erase_range(uint64_t task, uint64_t identity);

  StackTable& table_;
  InterpreterReader& reader_;
  const StackTable::Position root_;
  StackTable::Position start_, position_;
  uintptr_t context_ = 0;
  struct {
    RawFrame innermost, users;
    const Line* line = nullptr;
  } checked_;  // when `is_on_same_line` last held
  std::vector<FrameKey> base_;
  std::vector<Level> levels_;
  FlatMap<uint32_t> library_codes_;     // the generations of those that it has been in
  FlatMap<std::vector<Range>> ranges_;  // by task, the oldest first
};

}  // namespace proflens

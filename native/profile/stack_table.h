// Interned stacks: each is its parent and one more frame. Samples and allocations hang on them, and the
// lines and the call tree of a sampled recording are sums over them. All of it needs the collector's lock.
#pragma once

#include "profile/selection.h"
#include "support/arena.h"
#include "support/flat_map.h"

namespace proflens {

struct StackEntry {
  uint32_t id, parent;
  uint32_t label;  // 0 for a thread's root
  int number;      // of the running line
  uint32_t depth, root;
  Function* function = nullptr;  // these two only for the user's own frames
  Line* line = nullptr;
  Line* user_line = nullptr;  // the innermost, here or above
  Node* node = nullptr;       // of the call tree, here or above; null where calls are traced instead
  uint32_t node_depth = 0;
  bool has_node = false;
  bool opaque = false;  // functions below it get no nodes
};

class StackTable {
 public:
  // How far a walk down a thread's frames has come. Not every frame adds to the stack.
  struct Position {
    uint32_t stack = 0;
    bool hides_libraries = false;  // inside an import or the like, until the user's own code runs again
    bool is_own_work = false;      // that is the recorder's
    bool is_past_cap = false;
  };

  StackTable(Recording& recording, InterpreterReader& reader) : recording_(recording), reader_(reader) {}

  Position root(Node& thread);
  Position past_cap(Position from);
  // Nothing for a frame that cannot be read. One that `was_running` as the recording began is no call.
  std::optional<Position> step(Position from, const RawFrame& frame, bool was_running = false);
  Position step_into_range(Position from, uint32_t label);
  // The label and line that a stack which ends in this frame has; 0 and 0 if the frame adds nothing.
  std::pair<uint32_t, int> place_of(const RawFrame& frame);

  const StackEntry& operator[](uint32_t id) const { return entries[id - 1]; }

  Arena<StackEntry> entries;

 private:
  struct Symbol {
    Origin origin;
    uint32_t label = 0;
    Function* function = nullptr;
  };

  Symbol& symbol_of(const Code& code, const RawFrame& frame);
  uint32_t label_of(Symbol& symbol, const Code& code, const RawFrame& frame);
  Position take_step(Position from, const Code& code, const RawFrame& frame, bool was_running);
  uint32_t child(uint32_t parent, uint32_t label, int number, Function* function, bool is_call);
  bool is_full() const;

  Recording& recording_;
  InterpreterReader& reader_;
  FlatMap<uint32_t> roots_, children_;
  // Two caches, which can be dropped at any time.
  FlatMap<Symbol> symbols_;  // by the code's serial
  FlatMap<Position> steps_;
  uint64_t choices_seen_ = 0;
};

}  // namespace proflens

// How each line changed the resident size, with its callees. Recursion counts once.
#pragma once

#include "profile/stack_table.h"

namespace proflens {

class LineChanges {
 public:
  struct Change {
    uint32_t line;
    int64_t net = 0;
    int64_t rise = 0;  // the largest climb in one run
  };

  explicit LineChanges(const StackTable& stacks) : stacks_(stacks) {}

  // A thread is here. The runs of the lines that it has left are over.
  void see(uint32_t stack);
  // A fall that is seen together with a new line may have come before it, and so takes nothing off its rise.
  void charge(uint32_t stack, int64_t change);
  const std::vector<Change>& changes() const { return changes_; }

 private:
  struct Run {
    uint32_t stack;   // that ends in the line
    uint32_t change;  // its position
    int64_t net = 0;
    bool is_new = true;
  };
  struct Thread {
    uint32_t stack = 0;
    std::vector<Run> runs;  // the outermost first
  };

  void leave(Thread& thread, uint32_t stack);

  const StackTable& stacks_;
  std::vector<Change> changes_;
  FlatMap<uint32_t> positions_;  // by line, from 1
  FlatMap<Thread> threads_;      // by root
  std::vector<const StackEntry*> path_;
};

}  // namespace proflens

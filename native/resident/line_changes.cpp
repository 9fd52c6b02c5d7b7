#include "resident/line_changes.h"

#include <algorithm>

namespace proflens {

// It leaves the outermost entry of each of the stack's lines in `path_`.
void LineChanges::leave(Thread& thread, uint32_t stack) {
  path_.clear();
  for (const StackEntry* entry = &stacks_[stack]; entry->user_line; entry = &stacks_[entry->parent]) {
    if (!entry->line) continue;
    auto inner =
        std::find_if(path_.begin(), path_.end(), [&](auto* one) { return one->line == entry->line; });
    if (inner != path_.end()) path_.erase(inner);
    path_.push_back(entry);
  }
  std::reverse(path_.begin(), path_.end());
  size_t kept = 0;
  while (kept < std::min(path_.size(), thread.runs.size()) && thread.runs[kept].stack == path_[kept]->id)
    ++kept;
  thread.runs.resize(kept);
  thread.stack = stack;
}

void LineChanges::see(uint32_t stack) {
  Thread* thread = stack ? threads_.find(stacks_[stack].root) : nullptr;
  if (thread && thread->stack != stack && !thread->runs.empty()) leave(*thread, stack);
}

void LineChanges::charge(uint32_t stack, int64_t change) {
  if (!stack || !change) return;
  Thread& thread = threads_[stacks_[stack].root];
  leave(thread, stack);
  for (size_t i = thread.runs.size(); i < path_.size(); ++i) {
    uint32_t& position = positions_[path_[i]->line->id];
    if (!position) changes_.push_back({path_[i]->line->id}), position = changes_.size();
    thread.runs.push_back({path_[i]->id, position - 1});
  }
  for (Run& run : thread.runs) {
    Change& line = changes_[run.change];
    line.net += change;
    run.net += std::exchange(run.is_new, false) ? std::max<int64_t>(change, 0) : change;
    line.rise = std::max(line.rise, run.net);
  }
}

}  // namespace proflens

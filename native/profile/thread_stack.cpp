#include "profile/thread_stack.h"

#include <algorithm>

namespace proflens {

void ThreadStack::set_base(const PythonStack& stack) {
  for (const RawFrame& frame : stack.frames) base_.push_back({frame.address, frame.code, frame.instruction});
}

std::vector<const ThreadStack::Range*> ThreadStack::running_ranges(uintptr_t context) {
  std::vector<const Range*> running;
  auto add = [&](uint64_t task) {
    const std::vector<Range>* found = ranges_.find(task);
    for (size_t i = found ? found->size() : 0; i-- > 0;) running.push_back(&(*found)[i]);
  };
  bool has_tasks = ranges_.size() > size_t(ranges_.find(kNoTask) != nullptr);
  for (int nesting = 0; has_tasks && context && nesting < 8;
       ++nesting, context = reader_.context_around(context))
    add(context);
  add(kNoTask);
  return running;  // the innermost first
}

bool ThreadStack::move(const PythonStack& stack) {
  const std::vector<RawFrame>& frames = stack.frames;
  StackTable::Position start = stack.is_cut ? table_.past_cap(root_) : root_;
  if (std::exchange(start_, start).stack != start.stack) levels_.clear();
  context_ = stack.context;

  std::vector<const Range*> ranges;
  if (ranges_.size()) ranges = running_ranges(stack.context);
  size_t level = 0;
  bool in_base = true, is_whole = true;
  for (size_t depth = 0; is_whole; ++depth) {
    for (; !ranges.empty(); ranges.pop_back()) {
      const std::vector<FrameKey>& opened_in = ranges.back()->opened_in;
      if (depth < std::min(frames.size(), opened_in.size()) && opened_in[depth].is_same_call(frames[depth]))
        break;
      // With no frame in common, it belongs to another greenlet.
      if (depth || opened_in.empty() || stack.is_cut) add_range(level++, *ranges.back());
    }
    if (depth == frames.size()) break;
    const RawFrame& frame = frames[depth];
    bool was_running = in_base && depth < base_.size() && base_[depth].is_same_call(frame);
    in_base = was_running && base_[depth].instruction == frame.instruction;
    if (was_running && !in_base) base_.resize(depth + 1), base_[depth].instruction = 0;
    if (!in_base) level += (is_whole = add_frame(level, frame, was_running));
  }
  levels_.resize(level);
  position_ = position_above(level);
  return is_whole;
}

bool ThreadStack::is_on_same_line(const PythonStack& stack) {
  auto level = std::find_if(levels_.rbegin(), levels_.rend(), [&](const Level& known) {
    return known.adds_entry && table_[known.position.stack].line;
  });
  if (level == levels_.rend() || stack.is_cut || stack.context != context_) return false;
  auto generation = [](const RawFrame& frame) {
    return generation_of(frame.code).load(std::memory_order_acquire);
  };
  auto frame = stack.frames.rbegin();
  for (; frame != stack.frames.rend() && !level->key.is_same_call(*frame); ++frame) {
    const uint32_t* known = library_codes_.find(frame->code);
    if (!known || *known != generation(*frame)) return false;
  }
  auto users = frame;
  for (; level != levels_.rend(); ++level) {
    if (!level->key.code) continue;  // a range
    if (frame == stack.frames.rend() || !level->key.is_same_call(*frame)) return false;
    if (level->key.instruction != frame->instruction || level->generation != generation(*frame)) return false;
    ++frame;
  }
  checked_ = {stack.frames.back(), *users, entry().user_line};
  return true;
}

bool ThreadStack::add_frame(size_t level, const RawFrame& frame, bool was_running) {
  uint32_t generation = generation_of(frame.code).load(std::memory_order_acquire);
  if (level < levels_.size()) {
    const Level& known = levels_[level];
    bool may_be_import = known.adds_entry && known.position.hides_libraries;
    if (known.key.is_same_call(frame) && known.key.instruction == frame.instruction &&
        known.generation == generation && (!may_be_import || known.first_local == frame.first_local))
      return true;
    levels_.resize(level);
  }
  StackTable::Position above = position_above(level);
  std::optional<StackTable::Position> position = table_.step(above, frame, was_running);
  const Code* code = position ? reader_.code_of(frame) : nullptr;
  if (!code) return false;
  if (!table_[position->stack].line && !position->hides_libraries) {
    if (library_codes_.size() >= kMostLibraryCodes) library_codes_ = {};
    library_codes_[frame.code] = generation;
  }
  levels_.push_back({{frame.address, frame.code, frame.instruction},
                     frame.first_local,
                     generation,
                     int(frame.instruction - code->instructions),
                     position->stack != above.stack,
                     code->runs_event_loop,
                     code->applies_autograd_function,
                     *position});
  return true;
}

void ThreadStack::add_range(size_t level, const Range& range) {
  if (level < levels_.size() && !levels_[level].key.code && levels_[level].key.address == range.identity)
    return;
  levels_.resize(level);
  levels_.push_back({{range.identity},
                     0,
                     0,
                     0,
                     true,
                     false,
                     false,
                     table_.step_into_range(position_above(level), range.label)});
}

Instruction ThreadStack::user_instruction() const {
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    if (level->adds_entry && table_[level->position.stack].line)
      return {reinterpret_cast<const void*>(level->key.code), level->offset};
  }
  return {};
}

uint32_t ThreadStack::operation_line() const {
  auto applying = std::find_if(levels_.begin(), levels_.end(),
                               [](const Level& level) { return level.is_autograd_function; });
  const Line* line = table_[(applying == levels_.end() ? position_ : applying->position).stack].user_line;
  return line ? line->id : 0;
}

void ThreadStack::user_frames(std::vector<UserFrame>& found) const {
  for (const Level& level : levels_) {
    const StackEntry& entry = table_[level.position.stack];
    if (level.adds_entry && entry.line)
      found.push_back({reinterpret_cast<const void*>(level.key.address), entry.function, entry.line});
  }
}

std::optional<StackTable::Position> ThreadStack::event_loop() const {
  auto found =
      std::find_if(levels_.rbegin(), levels_.rend(), [](const Level& level) { return level.is_event_loop; });
  return found == levels_.rend() ? std::nullopt : std::optional(found->position);
}

Node* ThreadStack::node_of(uint64_t range) const {
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    const StackEntry& entry = table_[level->position.stack];
    if (!level->key.code && level->key.address == range) return entry.has_node ? entry.node : nullptr;
  }
  return nullptr;
}

Node* ThreadStack::open_range(uint64_t identity, uint32_t label, uintptr_t task, const PythonStack& stack) {
  Range& range = ranges_[task ? task : kNoTask].emplace_back(Range{identity, label});
  range.opened_in.reserve(stack.frames.size());
  for (const RawFrame& frame : stack.frames) range.opened_in.push_back({frame.address, frame.code});
  move(stack);
  return range.node = node_of(identity);
}

Node* ThreadStack::close_range(uint64_t identity, const PythonStack& stack) {
  move(stack);
  Node* node = node_of(identity);
  if (!(stack.context && erase_range(stack.context, identity)) && !erase_range(kNoTask, identity) &&
      !drop_range(identity))
    return nullptr;
  move(stack);
  return node;
}

bool ThreadStack::erase_range(uint64_t task, uint64_t identity) {
  std::vector<Range>* ranges = ranges_.find(task);
  for (size_t i = ranges ? ranges->size() : 0; i-- > 0;) {
    if ((*ranges)[i].identity != identity) continue;
    ranges->erase(ranges->begin() + i);
    if (std::vector<Range> emptied; ranges->empty()) ranges_.take(task, emptied);
    return true;
  }
  return false;
}

bool ThreadStack::drop_range(uint64_t identity) {
  uint64_t owner = 0;
  ranges_.each([&](uint64_t task, std::vector<Range>& ranges) {
    for (const Range& range : ranges) owner = range.identity == identity ? task : owner;
  });
  return owner && erase_range(owner, identity);
}

}  // namespace proflens

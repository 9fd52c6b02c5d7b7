#include "profile/stack_table.h"

#include "profile/recording.h"
#include "support/hash.h"

namespace proflens {
namespace {

constexpr size_t kMostCached = 1 << 16;

}  // namespace

bool StackTable::is_full() const { return entries.size() >= recording_.options.max_nodes; }

StackTable::Position StackTable::root(Node& thread) {
  uint32_t& id = roots_[thread.id];
  if (!id) {
    id = entries.size() + 1;
    entries.append([&](StackEntry& entry) {
      entry = {id, 0, 0, 0, 0, id};
      entry.node = &thread;
    });
  }
  return {id};
}

// There a stack keeps only the innermost line of the user's, so their number stays bounded.
StackTable::Position StackTable::past_cap(Position from) {
  return {child((*this)[from.stack].root, recording_.overflow_label, 0, nullptr, true), false, false, true};
}

uint32_t StackTable::child(uint32_t parent, uint32_t label, int number, Function* function, bool is_call) {
  uint64_t key = hash_of({parent, label, uint64_t(number), function ? function->id : 0, is_call});
  if (uint32_t* known = children_.find(key)) return *known;
  const Label& named = recording_.labels[label - 1];
  bool is_range = named.category == Category::kRange;
  if (is_full() && label != recording_.overflow_label && (*this)[parent].label != recording_.overflow_label)
    return 0;

  const StackEntry& above = (*this)[parent];
  StackEntry entry{
      uint32_t(entries.size() + 1), parent, label, number, above.depth + 1, above.root, function};
  entry.line = function ? &recording_.line(*function, number) : nullptr;
  entry.user_line = entry.line ? entry.line : above.user_line;
  entry.opaque = above.opaque || named.opaque;
  if (recording_.options.sampled_calls) {
    entry.has_node =
        is_call && (is_range || !above.opaque) && above.node_depth < recording_.options.max_depth;
    uint32_t scope = is_range ? recording_.scope : kMerged;
    entry.node = entry.has_node ? &recording_.child(*above.node, label, scope) : above.node;
    entry.node_depth = above.node_depth + entry.has_node;
  }
  entries.append([&](StackEntry& added) { added = entry; });
  return children_[key] = entry.id;
}

StackTable::Symbol& StackTable::symbol_of(const Code& code, const RawFrame& frame) {
  if (Symbol* known = symbols_.find(code.serial)) return *known;
  if (symbols_.size() >= kMostCached) symbols_ = {};
  Selection& selection = recording_.selection;
  RunningCode running{code, frame, reader_};
  Symbol symbol{selection.origin_of(running, selection.choice_of(code))};
  // A program can generate functions for ever.
  if (symbol.origin == Origin::kUser && recording_.functions.size() >= recording_.options.max_nodes)
    symbol = {Origin::kLibrary, recording_.overflow_label};
  if (symbol.origin == Origin::kUser) {
    symbol.function = &selection.function_of(running, !recording_.traces_lines);
    symbol.label = symbol.function->label;
  }
  return symbols_[code.serial] = symbol;
}

uint32_t StackTable::label_of(Symbol& symbol, const Code& code, const RawFrame& frame) {
  if (symbol.label) return symbol.label;
  if (is_full()) return recording_.overflow_label;
  if (symbol.origin == Origin::kImport)
    return recording_.selection.label_of_import(reader_.first_argument_of(frame));
  return symbol.label = recording_.selection.label_of({code, frame, reader_}, symbol.origin);
}

std::optional<StackTable::Position> StackTable::step(Position from, const RawFrame& frame, bool was_running) {
  const Code* code = reader_.code_of(frame);
  if (!code) return {};
  if (uint64_t made = recording_.selection.choices_made(); std::exchange(choices_seen_, made) != made)
    symbols_ = {}, steps_ = {};
  int flags = from.hides_libraries | from.is_own_work << 1 | from.is_past_cap << 2 | was_running << 3;
  uint64_t key = hash_of({uint64_t(from.stack) << 4 | flags, code->serial, frame.instruction});
  if (Position* known = steps_.find(key)) return *known;
  // Where lines are traced, only the tracer makes them. A frame can be seen just before its first event.
  if (const Function* function = recording_.traces_lines ? symbol_of(*code, frame).function : nullptr) {
    size_t index = code->line_at(frame.instruction - code->instructions) - function->first_line;
    if (index >= function->lines.size() || !function->lines[index]) return from;
  }
  Position to = take_step(from, *code, frame, was_running);
  if (steps_.size() >= kMostCached) steps_ = {};
  // An import is named by its argument, which the key lacks.
  if (from.hides_libraries || symbol_of(*code, frame).origin != Origin::kImport) steps_[key] = to;
  return to;
}

StackTable::Position StackTable::take_step(Position from, const Code& code, const RawFrame& frame,
                                           bool was_running) {
  Symbol& symbol = symbol_of(code, frame);
  int number = code.line_at(frame.instruction - code.instructions);
  if (symbol.origin == Origin::kUser) {
    uint32_t stack =
        from.is_past_cap ? 0 : child(from.stack, symbol.label, number, symbol.function, !was_running);
    if (stack) return {stack};
    return {child(past_cap(from).stack, symbol.label, number, symbol.function, false), false, false, true};
  }
  if (symbol.origin == Origin::kHidden || from.hides_libraries || was_running) return from;
  if (symbol.origin == Origin::kRecorder) return {from.stack, true, true, from.is_past_cap};
  uint32_t label = label_of(symbol, code, frame);
  bool stands_for_all = symbol.origin != Origin::kLibrary;
  bool has_room = !from.is_past_cap && label != recording_.overflow_label;
  uint32_t stack = has_room ? child(from.stack, label, stands_for_all ? 0 : number, nullptr, true) : 0;
  if (stack) return {stack, stands_for_all};
  return {(*this)[from.stack].user_line ? from.stack : past_cap(from).stack, true, false, from.is_past_cap};
}

StackTable::Position StackTable::step_into_range(Position from, uint32_t label) {
  uint32_t stack = child(from.is_past_cap ? past_cap(from).stack : from.stack, label, 0, nullptr, true);
  from.stack = stack ? stack : child(past_cap(from).stack, label, 0, nullptr, true);
  return from;
}

std::pair<uint32_t, int> StackTable::place_of(const RawFrame& frame) {
  const Code* code = reader_.code_of(frame);
  uint32_t label = code ? symbol_of(*code, frame).label : 0;
  return {label, label ? code->line_at(frame.instruction - code->instructions) : 0};
}

}  // namespace proflens

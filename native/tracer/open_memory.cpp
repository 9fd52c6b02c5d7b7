#include "tracer/open_memory.h"

// Windows are plain data, to keep events fast. Each read is checked against the start of what it belongs to.
#define PROFLENS_READS_RACILY __attribute__((no_sanitize("thread")))

namespace proflens {
namespace {

// Walks one thread's stack from the top down, as closing it would.
class Unwinder {
 public:
  Unwinder(Accountant& accountant, const ThreadCounters& share, int device, std::vector<OpenMemory>& found)
      : device_(device), found_(found) {
    const Account& account = share.accounts[device];
    DeviceCounters& counters = accountant.tracker.counters(device);
    now_ = {account.allocated, account.net, account.net_high,
            std::max<int64_t>({counters.high, counters.high_under_gil, counters.level}),
            counters.reserved_high};
    if (accountant.is_owner(share)) {
      now_.net_high = std::max(now_.net_high, now_.net + counters.helper_high);
      now_.allocated += counters.helper_allocated;
      now_.net += counters.helper_net;
    }
  }

  PROFLENS_READS_RACILY void frames(Stack<OpenFrame>& stack) {
    for (size_t i = stack.size(); i-- > 0;) {
      OpenFrame& frame = stack[i];
      MemoryScope line_scope = scope(frame.line_memory), frame_scope = scope(frame.memory);
      const Line* line = frame.line;
      const Function* function = frame.function;
      if (line && frame.line_start <= time_) close(Line::kOwner, line->id, line_scope);
      if (function && frame.start <= time_) close(Function::kOwner, function->id, frame_scope);
    }
  }

  void calls(Stack<OpenCall>& stack) {
    for (size_t i = stack.size(); i-- > 0;) {
      MemoryScope call_scope = scope(stack[i].memory);
      const Node* node = stack[i].node;
      if (node && stack[i].start <= time_) close(Node::kOwner, node->id, call_scope);
    }
  }

 private:
  PROFLENS_READS_RACILY MemoryScope scope(const MemoryScopes& scopes) const {
    return device_ < int(scopes.size()) ? scopes[device_] : MemoryScope{};
  }

  void close(Owner owner, uint32_t id, const MemoryScope& opened) {
    now_.cover(opened);
    // Recursion counts once: the outermost replaces those inside it.
    auto [place, is_new] = places_.try_emplace({owner, id}, found_.size());
    if (is_new) found_.emplace_back();
    found_[place->second] = {owner,
                             id,
                             device_,
                             std::max<int64_t>(now_.allocated - opened.allocated, 0),
                             now_.net - opened.net,
                             now_.high,
                             now_.net_high - opened.net,
                             now_.reserved_high};
  }

  const int device_;
  const Ticks time_ = now();
  MemoryScope now_;
  std::map<std::pair<Owner, uint32_t>, size_t> places_;
  std::vector<OpenMemory>& found_;
};

}  // namespace

std::vector<OpenMemory> open_memory(Recording& recording) {
  std::vector<OpenMemory> found;
  if (!recording.traces_memory()) return found;
  std::lock_guard structure(recording.structure);
  std::lock_guard scopes(scopes_move);
  for (auto& tracer : recording.tracers) {
    for (int device = 0; device < recording.tracker->devices(); ++device) {
      Unwinder(recording.accountant(), tracer->share(), device, found).frames(tracer->frames);
      Unwinder(recording.accountant(), tracer->share(), device, found).calls(tracer->calls);
    }
  }
  return found;
}

}  // namespace proflens

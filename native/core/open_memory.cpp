#include "core/open_memory.h"

// Windows are plain data, to keep events fast. Each read is checked against the start of what it belongs to.
#define PROFLENS_READS_RACILY __attribute__((no_sanitize("thread")))

namespace proflens {
namespace {

// Walks one thread's stack from the top down, as closing it would.
class Unwinder {
 public:
  Unwinder(Ledger& ledger, const Share& share, int device, std::vector<OpenMemory>& found)
      : device_(device), found_(found) {
    const Account& account = share.accounts[device];
    Gauge& gauge = ledger.gauge(device);
    now_ = {account.allocated, account.net, account.net_high,
            std::max<int64_t>({gauge.high, gauge.high_under_gil, gauge.level}), gauge.reserved_high};
    if (ledger.is_owner(share)) {
      now_.net_high = std::max(now_.net_high, now_.net + gauge.helper_high);
      now_.allocated += gauge.helper_allocated;
      now_.net += gauge.helper_net;
    }
  }

  PROFLENS_READS_RACILY void frames(Stack<OpenFrame>& stack) {
    for (size_t i = stack.size(); i-- > 0;) {
      OpenFrame& frame = stack[i];
      Window line_window = window(frame.line_memory), frame_window = window(frame.memory);
      const Line* line = frame.line;
      const Function* function = frame.function;
      if (line && frame.line_start <= time_) close(Line::kOwner, line->id, line_window);
      if (function && frame.start <= time_) close(Function::kOwner, function->id, frame_window);
    }
  }

  void calls(Stack<OpenCall>& stack) {
    for (size_t i = stack.size(); i-- > 0;) {
      Window call_window = window(stack[i].memory);
      const Node* node = stack[i].node;
      if (node && stack[i].start <= time_) close(Node::kOwner, node->id, call_window);
    }
  }

 private:
  PROFLENS_READS_RACILY Window window(const Windows& windows) const {
    return device_ < int(windows.size()) ? windows[device_] : Window{};
  }

  void close(Owner owner, uint32_t id, const Window& opened) {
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
  Window now_;
  std::map<std::pair<Owner, uint32_t>, size_t> places_;
  std::vector<OpenMemory>& found_;
};

}  // namespace

std::vector<OpenMemory> open_memory(Recording& recording) {
  std::vector<OpenMemory> found;
  if (!recording.ledger) return found;
  std::lock_guard structure(recording.structure);
  std::lock_guard windows(windows_move);
  for (auto& track : recording.tracks) {
    for (int device = 0; device < recording.ledger->devices(); ++device) {
      Unwinder(*recording.ledger, track->share(), device, found).frames(track->frames);
      Unwinder(*recording.ledger, track->share(), device, found).calls(track->calls);
    }
  }
  return found;
}

}  // namespace proflens

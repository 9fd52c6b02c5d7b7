// How a track charges memory. Sums are differences of the thread's counters. Maxima go to the innermost
// line and call at each event, and from there to their callers when they close.
#include "core/track.h"

namespace proflens {
namespace {

__attribute__((noinline)) void resize(Windows& windows, size_t devices) {
  std::lock_guard guard(windows_move);
  windows.resize(devices);
}

PROFLENS_INLINE Window& window_of(Windows& windows, size_t device) {
  if (PROFLENS_UNLIKELY(device >= windows.size())) resize(windows, device + 1);
  return windows[device];
}

PROFLENS_INLINE Window window_at(const Account& account, const Gauge& gauge) {
  return {account.allocated, account.net, account.net, gauge.level, gauge.reserved};
}

PROFLENS_INLINE void add_window(MemoryTotals& totals, const Window& window, const Account& account) {
  totals.allocated += account.allocated - window.allocated;
  totals.net += account.net - window.net;
  totals.rise.raise(window.net_high - window.net);
  totals.peak.raise(window.high);
  totals.reserved_peak.raise(window.reserved_high);
}

}  // namespace

void Track::discount(int64_t size) {
  Account& account = share_.accounts[kCpu];
  if (account.net_high == account.net) account.net_high -= size;
  account.allocated -= size;
  account.net -= size;
}

void Track::settle() { ledger_->devices() == 1 ? settle(1) : settle(ledger_->devices()); }

PROFLENS_INLINE void Track::settle(int devices) {
  OpenFrame* frame = frames.top();
  OpenCall* call = calls.top();
  for (int device = 0; device < devices; ++device) {
    Gauge& gauge = ledger_->gauge(device);
    Account& account = share_.accounts[device];
    if (PROFLENS_UNLIKELY(gauge.helper_net.load(std::memory_order_relaxed) |
                          gauge.helper_allocated.load(std::memory_order_relaxed))) {
      drain_helpers(gauge, account);
    }
    int64_t level = gauge.level, high = std::max(level, gauge.high_under_gil.get());
    gauge.high_under_gil = level;
    if (gauge.high.load(std::memory_order_relaxed) != Gauge::kNoHigh) {
      high = std::max(high, gauge.high.exchange(Gauge::kNoHigh, std::memory_order_relaxed));
    }

    Window seen{0, 0, account.net_high, high, gauge.reserved_high};
    account.net_high = account.net;
    gauge.reserved_high = gauge.reserved;
    if (frame) window_of(frame->line ? frame->line_memory : frame->memory, device).cover(seen);
    if (call) window_of(call->memory, device).cover(seen);
    if (!stretch_memory_.empty()) window_of(stretch_memory_, device).cover(seen);
    Recording::Highs& unshared = recording_.unshared_highs[device];
    unshared = {std::max(unshared.level, high), std::max(unshared.reserved, seen.reserved_high)};
  }
}

void Track::drain_helpers(Gauge& gauge, Account& account) {
  if (!ledger_->is_owner(share_)) return;
  account.net_high.raise(account.net + gauge.helper_high.exchange(0, std::memory_order_relaxed));
  account.net += gauge.helper_net.exchange(0, std::memory_order_relaxed);
  account.allocated += gauge.helper_allocated.exchange(0, std::memory_order_relaxed);
}

void Track::observe(int device, Recording::Highs highs) {
  Window seen{0, 0, INT64_MIN, highs.level, highs.reserved};
  if (OpenFrame* frame = frames.top()) {
    window_of(frame->line ? frame->line_memory : frame->memory, device).cover(seen);
  }
  if (OpenCall* call = calls.top()) window_of(call->memory, device).cover(seen);
  if (!stretch_memory_.empty()) window_of(stretch_memory_, device).cover(seen);
}

void Track::open_windows(Windows& windows) {
  size_t devices = ledger_->devices();
  if (PROFLENS_UNLIKELY(windows.size() != devices)) resize(windows, devices);
  for (size_t device = 0; device < devices; ++device) {
    windows[device] = window_at(share_.accounts[device], ledger_->gauge(device));
  }
}

void Track::cover(Windows& outer, const Windows& inner) {
  for (size_t device = 0; device < inner.size(); ++device) window_of(outer, device).cover(inner[device]);
}

template <typename Totals>
PROFLENS_INLINE void Track::add_memory(Totals& owner, const Windows& windows) {
  MemoryTotals** link = &owner.memory;
  for (size_t device = 0; device < windows.size(); ++device) {
    MemoryTotals& totals = recording_.memory_of(owner, *link, device);
    add_window(totals, windows[device], share_.accounts[device]);
    link = &totals.next;
  }
}

// The passes of a loop inside one line, such as an inlined comprehension, are hits that share one window.
void Track::repeat_line(OpenFrame& open, Ticks time) {
  settle();
  add_line_time(open, time);
  if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->line_ran(*this, open.line->id, time);
  begin_line_time(open, *open.line, time);
}

// From one line to the next with only the CPU in use, as in any tight loop: the steps of hit_line(), with
// no loop over devices.
bool Track::turn_line_on_cpu(OpenFrame& open, Line& next, Ticks time) {
  Line* line = open.line;
  if (line == &next) return repeat_line(open, time), true;
  if (ledger_->devices() != 1 || !line || !line->memory || open.line_memory.empty() || open.memory.empty()) {
    return false;
  }
  settle(1);
  Window& window = open.line_memory[kCpu];
  const Account& account = share_.accounts[kCpu];
  if (add_line_time(open, time)) add_window(*line->memory, window, account);
  open.memory[kCpu].cover(window);
  if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->line_ran(*this, line->id, time);
  begin_line_time(open, next, time);
  share_.line = next.id;
  window = window_at(account, ledger_->gauge(kCpu));
  return true;
}

void Track::close_line_memory(OpenFrame& open, bool outermost) {
  if (outermost) add_memory(*open.line, open.line_memory);
  cover(open.memory, open.line_memory);
}

void Track::close_frame_memory(OpenFrame& open, bool outermost) {
  if (outermost) add_memory(*open.function, open.memory);
  OpenFrame* caller = frames.top();
  if (caller) cover(caller->line ? caller->line_memory : caller->memory, open.memory);
  share_.line = caller && caller->line ? caller->line->id : 0;
}

void Track::close_call_memory(OpenCall& call) {
  add_memory(*call.node, call.memory);
  for (uint32_t device = 0; call.serial && device < call.memory.size(); ++device) {
    const Window& window = call.memory[device];
    const Account& account = share_.accounts[device];
    recording_.call_memory_events.append([&](CallMemoryEvent& event) {
      event = {call.serial,
               device,
               account.allocated - window.allocated,
               account.net - window.net,
               window.high,
               window.net_high - window.net};
    });
  }
}

}  // namespace proflens

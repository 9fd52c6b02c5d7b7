// How a track charges memory. Sums are differences of the thread's counters. Maxima go to the innermost
// line and call at each event, and from there to their callers when they close.
#include "core/track.h"

namespace proflens {
namespace {

PROFLENS_INLINE Window& window_of(Windows& windows, size_t device) {
  if (PROFLENS_UNLIKELY(device >= windows.size())) windows.resize(device + 1);
  return windows[device];
}

}  // namespace

void Track::discount(int64_t size) {
  Account& account = share_.accounts[kCpu];
  if (account.net_high == account.net) account.net_high -= size;
  account.allocated -= size;
  account.net -= size;
}

void Track::settle() {
  OpenFrame* frame = frames.top();
  OpenCall* call = calls.top();
  for (int device = 0, devices = ledger_->devices(); device < devices; ++device) {
    Gauge& gauge = ledger_->gauge(device);
    Account& account = share_.accounts[device];
    if (PROFLENS_UNLIKELY(gauge.helper_net.load(std::memory_order_relaxed) |
                          gauge.helper_allocated.load(std::memory_order_relaxed))) {
      drain_helpers(gauge, account);
    }
    int64_t level = gauge.level.load(std::memory_order_relaxed);
    int64_t high = gauge.high.load(std::memory_order_relaxed);
    if (high != level) high = gauge.high.exchange(level, std::memory_order_relaxed);

    Window seen{0, 0, account.net_high, high, gauge.reserved_high};
    account.net_high = account.net;
    gauge.reserved_high = gauge.reserved;
    if (frame) window_of(frame->line ? frame->line_memory : frame->memory, device).cover(seen);
    if (call) window_of(call->memory, device).cover(seen);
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
}

void Track::open_windows(Windows& windows) {
  size_t devices = ledger_->devices();
  if (PROFLENS_UNLIKELY(windows.size() != devices)) windows.resize(devices);
  for (size_t device = 0; device < devices; ++device) {
    const Account& account = share_.accounts[device];
    const Gauge& gauge = ledger_->gauge(device);
    windows[device] = {account.allocated, account.net, account.net,
                       gauge.level.load(std::memory_order_relaxed), gauge.reserved};
  }
}

void Track::cover(Windows& outer, const Windows& inner) {
  for (size_t device = 0; device < inner.size(); ++device) window_of(outer, device).cover(inner[device]);
}

template <typename Totals>
PROFLENS_INLINE void Track::add_memory(Totals& owner, const Windows& windows) {
  MemoryTotals** link = &owner.memory;
  for (size_t device = 0; device < windows.size(); ++device) {
    const Window& window = windows[device];
    const Account& account = share_.accounts[device];
    MemoryTotals& totals = recording_.memory_of(owner, *link, device);
    totals.allocated += account.allocated - window.allocated;
    totals.net += account.net - window.net;
    totals.rise.raise(window.net_high - window.net);
    totals.peak.raise(window.high);
    totals.reserved_peak.raise(window.reserved_high);
    link = &totals.next;
  }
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

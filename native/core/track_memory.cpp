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
  if (PROFLENS_UNLIKELY(!windows.has(device))) resize(windows, device + 1);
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
  settled_high_ = settled_net_high_ = INT64_MIN;
  OpenFrame* frame = frames.top();
  OpenCall* call = calls.top();
  for (int device = 0; device < devices; ++device) {
    Gauge& gauge = ledger_->gauge(device);
    Account& account = share_.accounts[device];
    if (PROFLENS_UNLIKELY(gauge.has_helper_news())) drain_helpers(gauge, account);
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
  settled_high_ = INT64_MIN;  // another thread has taken the shared highs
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

bool Track::hit_line_for_cpu_memory(OpenFrame& open, int number, Ticks time) {
  Line *line = open.line, *next = known_line(*open.function, number);
  if (PROFLENS_UNLIKELY(!line || !next || line == next || !line->memory || ledger_->devices() != 1 ||
                        next->hits + 1 >= next->look_at || ledger_->stirred)) {
    return false;
  }
  Gauge& gauge = ledger_->gauge(kCpu);
  Account& account = share_.accounts[kCpu];
  int64_t level = gauge.level, high = std::max(level, gauge.high_under_gil.get());
  int64_t net_high = account.net_high;
  if (PROFLENS_UNLIKELY(high > settled_high_ || net_high > settled_net_high_ ||
                        gauge.has_news_without_gil())) {
    return settle_and_turn(open, *next, time, high, net_high);
  }
  gauge.high_under_gil = level;
  account.net_high = account.net;
  return turn_cpu_line(open, *next, time, level, high, net_high);
}

__attribute__((noinline)) bool Track::settle_and_turn(OpenFrame& open, Line& next, Ticks time, int64_t high,
                                                      int64_t net_high) {
  int64_t known_high = std::max(settled_high_, high), known_net_high = std::max(settled_net_high_, net_high);
  settle();
  settled_high_ = known_high;
  settled_net_high_ = known_net_high;
  return turn_cpu_line(open, next, time, ledger_->gauge(kCpu).level, high, net_high);
}

PROFLENS_INLINE bool Track::turn_cpu_line(OpenFrame& open, Line& next, Ticks time, int64_t level,
                                          int64_t high, int64_t net_high) {
  const Line& line = *open.line;
  const Account& account = share_.accounts[kCpu];
  Window &window = open.line_memory[kCpu], &whole = open.memory[kCpu];
  int64_t allocated = account.allocated, net = account.net;
  high = std::max(high, window.high);
  net_high = std::max(net_high, window.net_high);
  if (PROFLENS_UNLIKELY(high > whole.high)) whole.high = high;
  if (PROFLENS_UNLIKELY(net_high > whole.net_high)) whole.net_high = net_high;
  if (PROFLENS_LIKELY(turn_line(open, next, time))) {
    MemoryTotals& totals = *line.memory;
    totals.allocated += allocated - window.allocated;
    totals.net += net - window.net;
    totals.rise.raise(net_high - window.net);
    totals.peak.raise(high);
  }
  window = {allocated, net, net, level, 0};
  share_.line = next.id;
  if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->line_ran(*this, line.id, time);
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

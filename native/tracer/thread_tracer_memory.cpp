// How a tracer charges memory. Sums are differences of the thread's counters. Maxima go to the innermost
// line and call at each event, and from there to their callers when they close.
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

__attribute__((noinline)) void resize(MemoryScopes& scopes, size_t devices) {
  std::lock_guard guard(scopes_move);
  scopes.resize(devices);
}

PROFLENS_INLINE MemoryScope& scope_of(MemoryScopes& scopes, size_t device) {
  if (PROFLENS_UNLIKELY(!scopes.has(device))) resize(scopes, device + 1);
  return scopes[device];
}

PROFLENS_INLINE MemoryScope scope_at(const Account& account, const DeviceCounters& counters) {
  return {account.allocated, account.net, account.net, counters.level, counters.reserved};
}

PROFLENS_INLINE void add_scope(MemoryTotals& totals, const MemoryScope& scope, const Account& account) {
  totals.allocated += account.allocated - scope.allocated;
  totals.net += account.net - scope.net;
  totals.rise.raise(scope.net_high - scope.net);
  totals.peak.raise(scope.high);
  totals.reserved_peak.raise(scope.reserved_high);
}

}  // namespace

void ThreadTracer::discount(int64_t size) {
  Account& account = counters_.accounts[kCpu];
  if (account.net_high == account.net) account.net_high -= size;
  account.allocated -= size;
  account.net -= size;
}

void ThreadTracer::flush_memory() {
  if (counters_.has_released) charge_release();
  int devices = recording_.tracker->devices();
  devices == 1 ? flush_memory(1) : flush_memory(devices);
}

PROFLENS_INLINE void ThreadTracer::flush_memory(int devices) {
  flushed_high_ = flushed_net_high_ = INT64_MIN;
  OpenFrame* frame = frames.top();
  OpenCall* call = calls.top();
  for (int device = 0; device < devices; ++device) {
    DeviceCounters& counters = recording_.tracker->counters(device);
    Account& account = counters_.accounts[device];
    if (PROFLENS_UNLIKELY(counters.has_helper_news())) drain_helpers(counters, account);
    int64_t level = counters.level, high = std::max(level, counters.high_under_gil.get());
    counters.high_under_gil = level;
    if (counters.high.load(std::memory_order_relaxed) != DeviceCounters::kNoHigh) {
      high = std::max(high, counters.high.exchange(DeviceCounters::kNoHigh, std::memory_order_relaxed));
    }

    MemoryScope seen{0, 0, account.net_high, high, counters.reserved_high};
    account.net_high = account.net;
    counters.reserved_high = counters.reserved;
    if (frame) scope_of(frame->line ? frame->line_memory : frame->memory, device).cover(seen);
    if (call) scope_of(call->memory, device).cover(seen);
    if (!stretch_memory_.empty()) scope_of(stretch_memory_, device).cover(seen);
    Recording::Highs& unshared = recording_.unshared_highs[device];
    unshared = {std::max(unshared.level, high), std::max(unshared.reserved, seen.reserved_high)};
  }
}

void ThreadTracer::drain_helpers(DeviceCounters& counters, Account& account) {
  if (!recording_.accountant().is_owner(counters_)) return;
  account.net_high.raise(account.net + counters.helper_high.exchange(0, std::memory_order_relaxed));
  account.net += counters.helper_net.exchange(0, std::memory_order_relaxed);
  account.allocated += counters.helper_allocated.exchange(0, std::memory_order_relaxed);
}

void ThreadTracer::observe(int device, Recording::Highs highs) {
  flushed_high_ = INT64_MIN;  // another thread has taken the shared highs
  MemoryScope seen{0, 0, INT64_MIN, highs.level, highs.reserved};
  if (OpenFrame* frame = frames.top()) {
    scope_of(frame->line ? frame->line_memory : frame->memory, device).cover(seen);
  }
  if (OpenCall* call = calls.top()) scope_of(call->memory, device).cover(seen);
  if (!stretch_memory_.empty()) scope_of(stretch_memory_, device).cover(seen);
}

void ThreadTracer::open_scopes(MemoryScopes& scopes) {
  size_t devices = recording_.tracker->devices();
  if (PROFLENS_UNLIKELY(scopes.size() != devices)) resize(scopes, devices);
  for (size_t device = 0; device < devices; ++device) {
    scopes[device] = scope_at(counters_.accounts[device], recording_.tracker->counters(device));
  }
}

void ThreadTracer::cover(MemoryScopes& outer, const MemoryScopes& inner) {
  for (size_t device = 0; device < inner.size(); ++device) scope_of(outer, device).cover(inner[device]);
}

template <typename Totals>
PROFLENS_INLINE void ThreadTracer::add_memory(Totals& owner, const MemoryScopes& scopes) {
  MemoryTotals** link = &owner.memory;
  for (size_t device = 0; device < scopes.size(); ++device) {
    MemoryTotals& totals = recording_.memory_of(owner, *link, device);
    add_scope(totals, scopes[device], counters_.accounts[device]);
    link = &totals.next;
  }
}

// The passes of a loop inside one line, such as an inlined comprehension, are hits that share one scope.
void ThreadTracer::repeat_line(OpenFrame& open, Ticks time) {
  flush_memory();
  add_line_time(open, time);
  if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->line_ran(*this, open.line->id, time);
  begin_line_time(open, *open.line, time);
}

bool ThreadTracer::hit_line_for_cpu_memory(OpenFrame& open, int number, Ticks time) {
  Line *line = open.line, *next = known_line(*open.function, number);
  if (PROFLENS_UNLIKELY(!line || !next || line == next || !line->memory || tracker_->devices() != 1 ||
                        next->hits + 1 >= next->look_at || tracker_->pending_inspections)) {
    return false;
  }
  DeviceCounters& counters = tracker_->counters(kCpu);
  Account& account = counters_.accounts[kCpu];
  int64_t level = counters.level, high = std::max(level, counters.high_under_gil.get());
  int64_t net_high = account.net_high;
  if (PROFLENS_UNLIKELY(high > flushed_high_ || net_high > flushed_net_high_ ||
                        counters.has_news_without_gil())) {
    return flush_and_turn(open, *next, time, high, net_high);
  }
  counters.high_under_gil = level;
  account.net_high = account.net;
  return turn_cpu_line(open, *next, time, level, high, net_high);
}

__attribute__((noinline)) bool ThreadTracer::flush_and_turn(OpenFrame& open, Line& next, Ticks time,
                                                            int64_t high, int64_t net_high) {
  int64_t known_high = std::max(flushed_high_, high), known_net_high = std::max(flushed_net_high_, net_high);
  flush_memory();
  flushed_high_ = known_high;
  flushed_net_high_ = known_net_high;
  return turn_cpu_line(open, next, time, tracker_->counters(kCpu).level, high, net_high);
}

PROFLENS_INLINE bool ThreadTracer::turn_cpu_line(OpenFrame& open, Line& next, Ticks time, int64_t level,
                                                 int64_t high, int64_t net_high) {
  const Line& line = *open.line;
  const Account& account = counters_.accounts[kCpu];
  MemoryScope &scope = open.line_memory[kCpu], &whole = open.memory[kCpu];
  int64_t allocated = account.allocated, net = account.net;
  high = std::max(high, scope.high);
  net_high = std::max(net_high, scope.net_high);
  if (PROFLENS_UNLIKELY(high > whole.high)) whole.high = high;
  if (PROFLENS_UNLIKELY(net_high > whole.net_high)) whole.net_high = net_high;
  if (PROFLENS_LIKELY(turn_line(open, next, time))) {
    MemoryTotals& totals = *line.memory;
    totals.allocated += allocated - scope.allocated;
    totals.net += net - scope.net;
    totals.rise.raise(net_high - scope.net);
    totals.peak.raise(high);
  }
  scope = {allocated, net, net, level, 0};
  counters_.line = next.id;
  if (PROFLENS_UNLIKELY(recording_.observer)) recording_.observer->line_ran(*this, line.id, time);
  return true;
}

void ThreadTracer::close_line_memory(OpenFrame& open, bool outermost) {
  if (outermost) add_memory(*open.line, open.line_memory);
  cover(open.memory, open.line_memory);
}

void ThreadTracer::close_frame_memory(OpenFrame& open, bool outermost) {
  if (outermost) add_memory(*open.function, open.memory);
  OpenFrame* caller = frames.top();
  if (caller) cover(caller->line ? caller->line_memory : caller->memory, open.memory);
  counters_.line = caller && caller->line ? caller->line->id : 0;
}

void ThreadTracer::close_call_memory(OpenCall& call) {
  add_memory(*call.node, call.memory);
  for (uint32_t device = 0; call.serial && device < call.memory.size(); ++device) {
    const MemoryScope& scope = call.memory[device];
    const Account& account = counters_.accounts[device];
    recording_.call_memory_events.append([&](CallMemoryEvent& event) {
      event = {call.serial,
               device,
               account.allocated - scope.allocated,
               account.net - scope.net,
               scope.high,
               scope.net_high - scope.net};
    });
  }
}

}  // namespace proflens

#include "platform/clock.h"

#include "support/own_heap.h"

namespace proflens {

ClockSource clock_source = ClockSource::kMonotonic;
Shared<Ticks> manual_ticks;

namespace {

struct Instant {
  Ticks ticks;
  int64_t nanoseconds;
};

Instant origin;

// The closest of a few tries, since the thread may be preempted between the two clocks.
Instant read_both_clocks() {
  Instant best{};
  Ticks narrowest = INT64_MAX;
  for (int i = 0; i < 5; ++i) {
    Ticks before = now();
    int64_t time = nanoseconds(CLOCK_MONOTONIC);
    Ticks gap = now() - before;
    if (gap < narrowest) {
      narrowest = gap;
      best = {before + gap / 2, time};
    }
  }
  return best;
}

}  // namespace

void choose_clock() {
  clock_source = ClockSource::kMonotonic;
#ifdef __x86_64__
  // The kernel keeps the counter as its clock only while it is steady and agrees between cores.
  Text source;
  if (read_file("/sys/devices/system/clocksource/clocksource0/current_clocksource", source) &&
      source == "tsc\n") {
    clock_source = ClockSource::kTimestampCounter;
  }
#endif
  origin = read_both_clocks();
}

double nanoseconds_per_tick() {
  if (clock_source != ClockSource::kTimestampCounter) return 1;
  Instant latest = read_both_clocks();
  return double(latest.nanoseconds - origin.nanoseconds) / double(latest.ticks - origin.ticks);
}

}  // namespace proflens

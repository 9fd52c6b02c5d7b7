// Time in the cheapest steady unit of this machine. Logs carry the rate that turns it into nanoseconds.
#pragma once

#include <time.h>

#include <cstdint>

#include "support/shared.h"

namespace proflens {

using Ticks = int64_t;

enum class ClockSource { kTimestampCounter, kMonotonic, kManual };

extern ClockSource clock_source;
extern Shared<Ticks> manual_ticks;  // the time under kManual, which lets tests assert exact figures

void choose_clock();

inline int64_t nanoseconds(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec;
}

PROFLENS_INLINE Ticks now() {
#ifdef __x86_64__
  if (PROFLENS_LIKELY(clock_source == ClockSource::kTimestampCounter)) return __builtin_ia32_rdtsc();
#endif
  return clock_source == ClockSource::kManual ? manual_ticks.get() : nanoseconds(CLOCK_MONOTONIC);
}

double nanoseconds_per_tick();

}  // namespace proflens

// What a recording tells one onlooker, who has totals of its own. Always called under the GIL.
#pragma once

#include <cstdint>

#include "core/clock.h"

namespace proflens {

class Track;

class Observer {
 public:
  // `line` (0 for none) has been the track's innermost since the last call.
  virtual void line_ran(Track& track, uint32_t line, Ticks time) = 0;
  // May run Python code, so the track calls it last.
  virtual void range_changed(uint64_t range, uint32_t node, bool opens) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace proflens

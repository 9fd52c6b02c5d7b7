// What a recording tells one onlooker, who has totals of its own. Always called under the GIL.
#pragma once

#include <cstdint>

#include "platform/clock.h"

namespace proflens {

class ThreadTracer;

class Observer {
 public:
  // `line` (0 for none) has been the tracer's innermost since the last call.
  virtual void line_ran(ThreadTracer& tracer, uint32_t line, Ticks time) = 0;
  // May run Python code, so the tracer calls it last.
  virtual void range_changed(uint64_t range, uint32_t node, bool opens) = 0;

 protected:
  ~Observer() = default;
};

}  // namespace proflens

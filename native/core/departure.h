// A call between its return and the release of its variables, which belongs in its net memory.
#pragma once

#include "core/track.h"

namespace proflens {

class Departure {
 public:
  void begin(Recording& recording, Track& track, const void* frame, Ticks time);  // leaves its frame and call
  void finish(Recording& recording);  // does nothing for another recording

 private:
  Track* track_;
  uint32_t epoch_, serial_;
  size_t depth_, first_event_, end_event_;
  MemoryTotals *of_function_, *of_node_;
  std::vector<int64_t> nets_;  // the thread's, by device
};

}  // namespace proflens

// A recording as bytes. src/proflens/storage/log_format.py is the other half of this contract.
//
// A log is a header and then records: kind (4 bytes), size (4), CRC-32 of the payload (4), payload.
// Names and events are written once. Each checkpoint ends with a kTotals record, which replaces the
// last one and makes all before it count. A kNativeCalls record also replaces the last one.
#pragma once

#include <string_view>

#include "profile/recording.h"

namespace proflens {

class Sink {
 public:
  virtual ~Sink() = default;
  virtual void write(std::string_view bytes) = 0;
};

// How much of a recording a log holds. A new one makes a whole log.
struct LogCursor {
  bool has_header = false;
  size_t sources = 0, labels = 0, call_events = 0, call_memory = 0, call_metrics = 0, memory_events = 0;
  uint64_t fact_version = 0;
};

// Writes what the cursor lacks, and the totals. Safe beside the running program, with no GIL.
// Returns the size of the totals, which the next checkpoint makes obsolete.
size_t write_checkpoint(Recording& recording, LogCursor& cursor, Sink& sink);

}  // namespace proflens

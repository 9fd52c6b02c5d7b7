// The tables of a recording's log. log_format.cpp is their one definition: the reader goes by their names.
#pragma once

#include "log/log_writer.h"
#include "profile/recording.h"

namespace proflens {

// Writes what the cursor lacks, and the totals. Safe beside the running program, with no GIL.
// Returns the size of the totals, which the next checkpoint makes obsolete.
size_t write_checkpoint(Recording& recording, LogCursor& cursor, Sink& sink, bool with_texts = true);

// A log of nothing but the source files, for checkpoints that have only their checksums.
void write_texts(Recording& recording, LogCursor& cursor, Sink& sink);

}  // namespace proflens

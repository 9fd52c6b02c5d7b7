// For a process whose file size limit keeps it from writing its log: `proflens run` writes it instead.
// src/proflens/cli/log_relay.py is the other end.
#pragma once

#include "log/log_format.h"

namespace proflens {

// Whether a whole log now lies in that folder. False at once if nobody listens there.
bool relay_log(Recording& recording, const Text& folder, const Text& name);

}  // namespace proflens

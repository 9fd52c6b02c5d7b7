// Which lines make the small objects that stay. An arena cannot tell: the line that needs a new one is often
// making scratch. So, once growth is suspected, Python's allocator is hooked for a short while, and an object
// is noted for every few KiB. All of it needs the GIL, and there is one for the process.
#pragma once

#include <cstdint>
#include <map>

namespace proflens {

class Recording;

bool start_sampling_objects(Recording& recording);  // false if it is in use
void pause_sampling_objects();                      // it goes on seeing which of them are freed
// Returns the bytes that are left, by line; nothing if `recording` is another's. Null stops any.
std::map<uint32_t, int64_t> stop_sampling_objects(const Recording* recording = nullptr);

}  // namespace proflens

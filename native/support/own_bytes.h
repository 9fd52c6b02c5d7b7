#pragma once

#include <cstdint>

namespace proflens {

int64_t own_bytes();  // that the recorder has on the heap now

}  // namespace proflens

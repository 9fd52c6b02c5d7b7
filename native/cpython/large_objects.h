// A free-threaded interpreter takes even its largest blocks from a private mimalloc, unseen by the C heap's
// hooks. These hooks count them.
#pragma once

namespace proflens {

void hook_large_objects();  // for good; they only forward while nothing records
void forget_large_objects_after_fork();

}  // namespace proflens

#include "profile/collector.h"

#include <new>

#include "tracer/thread_tracer.h"

namespace proflens {

Collector collector;

int Collector::take_slot() {
  for (Slot& slot : slots) {
    if (!std::exchange(slot.taken, true)) return &slot - slots;
  }
  return -1;
}

void Collector::reset_after_fork() {
  new (this) Collector;
  scopes_move.unlock();
  reset_threads_after_fork();
}

}  // namespace proflens

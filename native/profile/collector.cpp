#include "profile/collector.h"

#include <new>

#include "sampler/cpu_signal.h"
#include "tracer/thread_tracer.h"

namespace proflens {

Collector collector;
Sampler& sampler = *new Sampler;

int Collector::take_slot() {
  for (Slot& slot : slots) {
    if (!std::exchange(slot.taken, true)) return &slot - slots;
  }
  return -1;
}

void Collector::reset_after_fork() {
  new (this) Collector;
  new (&sampler) Sampler;
  cpu_signal::reset_after_fork();
  scopes_move.unlock();
  reset_threads_after_fork();
}

}  // namespace proflens

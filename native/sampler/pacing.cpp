#include "sampler/pacing.h"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/shared.h"

namespace proflens {

uint64_t next_random() {
  static PROFLENS_THREAD_LOCAL uint64_t state;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return state >> 33;
}

void prepare_sampling_thread() {
  prctl(PR_SET_TIMERSLACK, 1);
  // With a short slice it gets a busy core at once. Otherwise samples would gather where the program blocks.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } schedule{};
  if (syscall(SYS_sched_getattr, 0, &schedule, sizeof schedule, 0) != 0 || schedule.policy != SCHED_OTHER)
    return;
  schedule.runtime = 100'000;  // nanoseconds
  syscall(SYS_sched_setattr, 0, &schedule, 0);
}

}  // namespace proflens

// The sampler's part in resident memory: it reads the size at each tick, and says which thread is behind a
// change.
#pragma once

#include <sys/types.h>

#include <vector>

#include "sampler/states.h"
#include "support/flat_map.h"

namespace proflens {

class Recording;
class StackProfile;

class ResidentWatch {
 public:
  struct Thread {
    int system_id;
    State state;
    bool has_run;           // since the last tick
    bool waits_for_python;  // in `threading` and its like, rather than for a library's own threads
  };

  // For the recording of another process, or else for all those of this one.
  explicit ResidentWatch(Recording* attached = nullptr);

  void tick(const std::vector<Thread>& threads);  // it takes the collector's lock
  // Memory that no hook sees is growing fast, so that a line's share depends on when the next tick comes.
  bool is_hurried() const { return is_hurried_; }

 private:
  struct Cause {
    const Thread* thread = nullptr;
    bool is_own_doing = true;  // rather than that of threads outside Python
  };

  template <typename Visit>
  void each_resident(Visit visit);
  Cause cause_of(int64_t change, const std::vector<Thread>& threads, StackProfile& profile);
  int64_t new_faults_of(int system_id);
  bool is_sharing_due(int64_t time) const;
  void read_sharing(int system_id);

  Recording* const attached_;
  const pid_t process_;
  FlatMap<int64_t> faults_;  // by thread, when last read
  int mover_ = 0;            // the thread that was last charged
  int foreign_ticks_ = 0;    // in a row, at which other threads grew while the mover ran Python or slept
  Shared<bool> is_hurried_;
  int64_t hurried_until_ = 0;  // what the hurried ticks have cost is paid for by then

  bool is_forked_ = false;
  int64_t held_ = 0, shared_ = 0;
  int64_t process_faults_ = -1, suspected_ = 0;
  int64_t sharing_read_at_ = 0, sharing_cost_ = 0, shared_then_ = 0;
  bool was_fruitless_ = false;
  int64_t inherited_ = 0;
};

}  // namespace proflens

// The sampler's part in resident memory: it reads the size at each tick, and says which thread is behind a
// change.
#pragma once

#include <sys/types.h>

#include <vector>

#include "platform/resident_size.h"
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
    int still_for;          // looks that found it as it was; 0 if it has run since the last tick
    bool waits_for_python;  // in `threading` and its like, rather than for a library's own threads
  };

  // For the recording of another process, or else for all those of this one.
  explicit ResidentWatch(Recording* attached = nullptr);

  void tick(const std::vector<Thread>& threads);  // it takes the collector's lock
  // Memory that no hook sees is growing fast, so that a line's share depends on when the next tick comes.
  bool is_hurried() const { return is_hurried_; }

 private:
  // The shares of a change that one thread is behind.
  struct Part {
    int system_id;
    double anonymous = 1, shared = 1;
  };

  template <typename Visit>
  void each_resident(Visit visit);
  std::vector<Part> parts_of(const ResidentSize& before, const ResidentSize& after,
                             const std::vector<Thread>& threads, StackProfile& profile);
  std::vector<Part> parts_by_faults(int64_t shared_growth, const std::vector<Thread>& threads);
  const Thread* likeliest(bool grows, const std::vector<Thread>& threads, StackProfile& profile) const;
  int64_t suspected_copies(int64_t change);
  int64_t new_faults_of(int system_id);
  bool is_sharing_due(int64_t time) const;
  void read_sharing(int system_id);

  Recording* const attached_;
  const pid_t process_;
  FlatMap<int64_t> faults_;  // by thread, when last read
  int64_t faults_of_all_ = 0;
  int grower_ = 0;         // the thread that was last charged for growth
  int foreign_ticks_ = 0;  // in a row, at which other threads grew while it ran Python or slept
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

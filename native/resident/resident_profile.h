// One recording's account of resident memory: by line, by holder and over time.
// It needs the collector's lock.
#pragma once

#include <set>

#include "resident/history.h"
#include "resident/line_changes.h"

namespace proflens {

class AllocationTracker;

class ResidentProfile {
 public:
  // Null where the kernel does not tell, and under the tests' manual clock. `tracker` may be null.
  static std::unique_ptr<ResidentProfile> start(pid_t process, const StackTable& stacks,
                                                AllocationTracker* tracker, Ticks time);
  ResidentProfile(pid_t process, const StackTable& stacks, AllocationTracker* tracker, Ticks time,
                  const ResidentReader& reader, const ResidentSize& size);

  // For the hooks, on the thread that allocates. A release comes before the tracker has heard of it.
  void add_block(uintptr_t address, int64_t size, uint32_t stack);
  void remove_block(uintptr_t address, int64_t size, uint32_t stack);
  void count_arena(uintptr_t address, int64_t change, uint32_t stack);
  void count_small(int64_t change, uint32_t stack) { holders_.count_small(change, stack); }

  // For the sampler, which first reads, and then says who is behind the change.
  std::optional<ResidentSize> read() { return reader_.read(); }
  // `small_heap` is the hooks' total of small blocks. Returns the growth that no hook explains.
  int64_t charge(const ResidentSize& size, uint32_t running, std::optional<int64_t> small_heap = {});
  void see(uint32_t stack) { lines_.see(stack); }
  void doubt(uint32_t stack) { unsure_.insert(stack); }  // other threads grew while it went on
  void suspect_copies(int64_t bytes, uint32_t stack) { suspects_[stack + 1] += bytes; }
  void set_sharing(const Sharing& sharing, uint32_t running);
  void stop(uint32_t running);

  struct Contents {
    Ticks width;
    std::vector<ResidentHistory::Bucket> buckets;  // with specimens of their own
    std::vector<LineChanges::Change> lines;
    std::set<uint32_t> unsure;
  };
  Contents contents();

  const ResidentSize& size() const { return size_; }
  int64_t total(Held kind) const { return holders_.total(kind); }
  const bool is_forked;

 private:
  enum class Occasion { kTick, kEvent };

  void read_at_event(uint32_t stack);
  int64_t account(const ResidentSize& size, uint32_t running, Occasion occasion);
  void add_missed_peak(const ResidentSize& size, uint32_t running);
  int64_t settle(const ResidentSize& size, uint32_t running, bool thorough);
  void remember(bool even_unchanged);
  std::vector<Holder> largest_holders() const;
  void name(Specimen& specimen);

  const StackTable& stacks_;
  AllocationTracker* const tracker_;
  ResidentReader reader_;
  ResidentSize size_;
  int64_t highest_;  // of all resident pages, as the kernel's high-water mark counts them
  ResidentHolders holders_;
  ResidentHistory history_;
  LineChanges lines_;
  const std::optional<int64_t> own_bytes_at_start_;  // nothing for another process
  uint32_t last_grower_ = 0;
  uint32_t growing_ = 0;  // a stack that was seen growing, while its thread has not left its line
  int quiet_readings_ = 0;
  int64_t remembered_ = -1, remembered_idle_ = 0, alarm_level_ = 0;
  double shared_share_ = 1;
  Ticks sharing_read_at_;
  FlatMap<int64_t> suspects_;  // by stack, from 1: page faults that added no page
  std::set<uint32_t> unsure_;
};

}  // namespace proflens

// Names the large blocks around a peak, and keeps the evidence for savings: how high memory rose while which
// variables were the sole owners of which blocks. Whether those variables were dead is for the reader.
//
// A proof stays true for the rest of its block's life: had the variables been released by then, the block
// would be gone. So a look that is skipped can lose a saving, but never adds to one.
// Everything here needs the collector's lock.
#pragma once

#include <set>

#include "inspector/budget.h"
#include "inspector/holdings.h"

namespace proflens {

class Session;

// All the blocks that have these owners.
struct Owned {
  int64_t size;
  std::vector<Variable> owners;

  bool operator<(const Owned& other) const {
    return std::tie(size, owners) < std::tie(other.size, other.owners);
  }
};

// One device's highest level for each set of owned blocks, with the line that reached it.
struct Highs {
  void add(std::vector<Owned> owned, int64_t level, uint32_t line);

  std::map<std::vector<Owned>, std::pair<int64_t, uint32_t>> levels;
  int64_t bound = 0;  // releasing every owned block would still leave a peak this high
};

class PeakInspector {
 public:
  explicit PeakInspector(Session& session);

  // These look if the event can matter to the peak. They return whether it has risen clearly since the last
  // search for names, which is then worth a safe point.
  bool before_allocation(int gpu, int64_t size);
  bool before_release();
  // Whether small blocks have raised the peak since the last look, which then needs a safe point.
  bool has_crept();
  bool is_near_bound() const;  // whether the present level could be the peak of an edited program
  void look_if_in_budget(bool at_line_event);  // at a safe point
  void finish();

  // The large blocks that no variable names, or shows more than a little of, and that no search has sought,
  // if they are worth one. Of those that the running lines have made, only the ones up to `settled` can be
  // expected to have a holder yet.
  std::vector<LiveBlock> take_unnamed(const std::vector<UserFrame>& frames, uint64_t settled);

  // Of the large blocks without a name, those that a pass which is over made, or that a variable has let go.
  // 0 unless they are at least `least`, and a fair part of all that is alive.
  int64_t unexplained_bytes(uint64_t settled, int64_t least);

  PublicKeys keys;
  Highs highs[kMaxDevices];

 private:
  struct Named {
    uint64_t serial;
    const Thread* thread;  // whose variable it was
    bool is_barely_viewed;
  };

  struct Proof {
    int device;
    int64_t size;
    std::vector<Variable> owners;
  };

  enum class Moment {
    kBeforeAssignment,  // at an allocation or a line event: the running line has not stored its result yet
    kAnywhere,          // a safe point also comes after that, as a loop jumps back or a function returns
    kForNames,          // it proves nothing, and so leaves the proofs alone
  };

  bool look(Moment moment, Budget* budget);
  void name(const std::vector<Holdings::Block>& blocks, bool saw_all);
  void turn(const std::vector<Holdings::Block>& blocks, uint32_t line);
  void forget_proof(uintptr_t address);
  std::vector<UserFrame> frames_of_owner() const;  // under a PythonPause

  Session& session_;
  const PyThreadState* const owner_ = this_python_thread();
  AllocationTracker& tracker_;
  Budget at_new_peaks_{5'000'000, 0.002}, near_peaks_{5'000'000, 0.002};
  int64_t clear_peaks_[kMaxDevices] = {};  // the last ones that were clearly higher than those before
  int64_t peak_at_look_ = 0;               // on the CPU
  int follow_ups_ = 0;                     // the newest block of a peak gets its name only afterwards
  bool has_risen_ = false;
  std::map<uintptr_t, Named> named_;
  std::map<uintptr_t, Proof> proofs_;
  std::map<std::pair<int, std::vector<Variable>>, int64_t> proven_;  // their bytes, by device and owners
  std::set<uint64_t> sought_, let_go_;                               // by serial
};

}  // namespace proflens

// The torch operators of one recording. They come on any thread, mostly without the GIL.
//
// Timing one costs about as much as a small one takes, so it is done in rounds, as many as the budget allows.
// Where there are modules, they lead: a round is a training step or a model's call. Elsewhere it is a number
// of calls. Matrix products inside modules are always looked at, for their FLOPs.
#pragma once

#include <deque>
#include <memory>

#include "profile/collector.h"
#include "profile/flop_formulas.h"
#include "profile/operator_totals.h"
#include "profile/origin.h"
#include "profile/pacer.h"

namespace proflens {

class OperatorProfile;

// What torch must hand to the callbacks of one call, if it is to make them at all.
enum OperatorNeeds : unsigned { kCallbacks = 1, kInputs = 2, kOutput = 4 };

// When an operator was the innermost on its thread, for finding who launched a kernel.
struct OperatorSpan {
  Ticks start, end;
  int64_t path;
};

struct OperatorPath {
  uint32_t caller;  // paths count from 1
  const Text* name;
};

class ThreadOperators {
 public:
  explicit ThreadOperators(OperatorProfile& profile) : profile_(profile) {}

  // Each call is announced. `begin` and `end` follow if this or any other recording needs them.
  PROFLENS_INLINE unsigned announce(const void* address, bool is_autograd_node);
  void begin(const OperatorCall& call);
  void end(const OperatorCall& call);

  // The module tree's part, on this thread.
  Cursor cursor;
  bool counts_flops = false, is_in_untimed_pass = false;
  int64_t flops = 0, uncounted_products = 0;  // since it last took them
  Ticks overhead = 0;

  OperatorTotals totals;
  Shared<int> system_id;
  Shared<int64_t> posix_id;
  Arena<OperatorSpan, 4096> spans;
  Arena<OperatorPath> paths;

 private:
  static constexpr int64_t kAlwaysTimed = 8;  // the first calls at a site, so that no operator is missed
  static constexpr int kCallsPerLook = 32;    // at the clock

  struct Name {
    Text text;
    const FlopFormula* formula;
    bool runs_python;  // it may, so its callees need a line of their own
  };

  struct Frame {
    const void* identity;
    OperatorSite* site;
    const Name* name;
    bool is_timed, is_hidden = false, repeats = false;
    uint32_t round = 0, line = 0, path = 0;
    OperatorRow *by_place = nullptr, *by_shapes = nullptr;
    Ticks start = 0, overhead = 0, in_callees = 0;
    int64_t bytes = 0;
    bool counts_flops = false;
    std::optional<FlopCount> flops = {};
  };

  unsigned expect(OperatorSite& site, bool is_timed, bool is_autograd_node);
  const Name& name_of(const OperatorCall& call);
  Frame* timed_caller();
  void begin_product(Frame& frame, const OperatorCall& call);
  void begin_timing(Frame& frame, const OperatorCall& call);
  void locate(Frame& frame);
  OperatorRow* shapes_row(const Frame& frame, const OperatorCall& call);
  void end_timing(const Frame& frame, Ticks time);
  void cut_span(Ticks time);

  OperatorProfile& profile_;
  int calls_to_look_ = kCallsPerLook, timed_depth_ = 0;
  struct {
    OperatorSite* site = nullptr;
    bool is_timed, has_inputs;
    Ticks since;
    int64_t allocated;
  } expected_;
  std::vector<Frame> frames_;
  std::deque<Name> names_;
  FlatMap<const Name*> names_by_hash_;
  FlatMap<uint32_t> path_ids_;
  Ticks span_since_ = 0;
};

class OperatorProfile {
 public:
  enum class Timing { kNone, kPaced, kEveryCall };

  // Under the GIL. The recording keeps it.
  static std::shared_ptr<OperatorProfile> start(Recording& recording, Timing timing);
  void stop();

  // The calling thread's part of the profile in that slot; null if it has just stopped.
  static PROFLENS_INLINE ThreadOperators* of_thread(int slot) {
    Thread::Operators& known = this_thread().operators[slot];
    bool is_current = known.profile.get() == collector.slots[slot].operators.get();
    return PROFLENS_LIKELY(is_current) ? known.own : attach(slot);
  }

  bool wants_round(Ticks time) const { return timing == Timing::kPaced && pacer_.allows(time, is_timing_); }
  void lead_round(Ticks time);

  const Timing timing;
  Shared<int> open_models;  // root calls that are running
  Shared<bool> multiplied_elsewhere;
  Shared<int64_t> spans_left;
  Arena<std::unique_ptr<ThreadOperators>, 16> threads;

 private:
  friend class ThreadOperators;

  OperatorProfile(Recording& recording, Timing timing);
  static ThreadOperators* attach(int slot);
  void review_round();
  void begin_round(bool is_timed, bool is_led);

  const int slot_;
  const uint32_t epoch_;
  const Ticks shortest_span_;
  Pacer pacer_;
  Shared<bool> is_timing_, is_led_;
  Shared<uint32_t> round_{1}, looks_in_round_;
};

// While it lives, time is the profiler's own and not that of the operator that is being timed.
class OperatorPause {
 public:
  OperatorPause() : start_(locals.timed_operators ? now() : 0) {}
  ~OperatorPause() {
    if (start_) end();
  }
  OperatorPause(const OperatorPause&) = delete;

 private:
  void end() const;

  const Ticks start_;
};

// Takes no lock, so an allocator's hook can ask.
inline bool is_in_untimed_pass(int slot) {
  const Thread::Operators* known = locals.thread ? &locals.thread->operators[slot] : nullptr;
  return known && known->own && known->profile.get() == collector.slots[slot].operators.get() &&
         known->own->is_in_untimed_pass;
}

PROFLENS_INLINE unsigned ThreadOperators::announce(const void* address, bool is_autograd_node) {
  if (PROFLENS_UNLIKELY(--calls_to_look_ == 0)) calls_to_look_ = kCallsPerLook, profile_.review_round();
  OperatorSite& site = totals.site(address);
  bool is_timed = (++site.calls <= kAlwaysTimed) | profile_.is_timing_ | (timed_depth_ > 0);
  if (PROFLENS_UNLIKELY(is_timed || site.multiplies)) return expect(site, is_timed, is_autograd_node);
  site.untimed += 1;
  expected_.site = nullptr;
  return 0;
}

}  // namespace proflens

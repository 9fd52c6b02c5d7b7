// The cost of each module of a model, under each of its callers.
//
// A thread's time is cut into stretches, and each is charged to the one module that was innermost, so all
// sums here are "self" figures. Autograd numbers the operations of a thread as it makes them; marks on that
// count say later, in the backward pass, which module and line made an operation.
#pragma once

#include <deque>
#include <map>
#include <memory>

#include "profile/module_totals.h"
#include "profile/operator_profile.h"
#include "profile/pass_pacing.h"
#include "tracer/thread_tracer.h"

namespace proflens {

struct LineSpan {
  Ticks start, end;
  int64_t line;
};

// One thread. It outlives the thread, whose operations may still be differentiated.
struct ModuleThreadState {
  struct Mark {
    uint64_t end;  // the operations from the previous mark's end up to this one
    OpOrigin origin;
  };

  uint64_t serial;
  int64_t system_id, posix_id;
  ThreadTracer* tracer;
  Cursor cursor;
  Ticks since = 0;
  Ticks left_out = 0;        // the thread's waits for other ranks, and the cost of its operators, by then
  MemoryScopes call_memory;  // of the innermost call, its callees included

  Round round;
  PassKind* pass_kind = nullptr;                     // of the running pass; null if there are too many
  std::shared_ptr<PassSample> measured;              // what it has spent so far, if it is to be a sample
  std::shared_ptr<const PassSample> estimated_from;  // set while it is only counted

  std::deque<Mark> marks;
  uint64_t first_marked, last_marked;
  bool dropped_marks = false;

  int open_passes = 0;
  std::shared_ptr<ModuleThreadState> serves;  // on an autograd worker: the state that waits for it
  int hidden = 0;                             // above 0, modules are being traced rather than run
  bool in_detailed_pass = false;              // the running root call is a sample, looked at closely
  bool in_evaluation = false;                 // it began with gradients off

  Ticks line_since = 0;
  std::vector<LineSpan> spans;

  ModuleThreadState& acting() { return serves && serves->open_passes ? *serves : *this; }
  const OpOrigin* origin_of(uint64_t operation) const;
};

class ModuleTree {
 public:
  explicit ModuleTree(Recording& recording)
      : totals(recording.modules), nodes(totals->nodes), recording_(recording) {}

  const std::shared_ptr<ModuleThreadState>& thread_state(ThreadTracer& tracer);  // the calling thread's
  uint32_t child(uint32_t parent, uint32_t row, bool opaque);

  void line_ran(ThreadTracer& tracer, uint32_t line, Ticks time);
  // Charges the stretch that ends here, and begins one for `next`. `own` is the calling thread's state.
  // A pass begins when the thread stops being idle; `must_time` keeps it from being estimated.
  void move(ModuleThreadState& own, Cursor next, bool must_time = false);
  // For the rest of the running pass, as when it comes to a module that no sample has.
  void time_from_here(ModuleThreadState& own);
  void charge_for_graph(size_t operations) { pacer_.charge(now(), operations * kCostOfOperation); }
  void follow_operators(std::shared_ptr<OperatorProfile> profile) { operators_ = std::move(profile); }
  // A call also has a memory scope of its own. `leave` takes what `enter` returned.
  MemoryScopes enter(ModuleThreadState& own, Cursor next, bool must_time);
  void leave(ModuleThreadState& own, Cursor back, MemoryScopes outer);

  // While it lives, time is the profiler's. Bytes count as live, since the program frees some of them.
  class OwnWork {
   public:
    explicit OwnWork(ModuleThreadState& own);
    ~OwnWork();

   private:
    ModuleThreadState& own_;
    Ticks start_, overhead_;
    int64_t allocated_;
  };

  uint64_t operations_made() const {  // by the calling thread
    auto count = recording_.count_operations.get();
    return count ? count() : 0;
  }

  bool is_paced = false;           // else every pass is timed
  bool only_inside_lines = false;  // no allocation is counted elsewhere
  size_t spans_left = 0;
  Ticks shortest_span = 0;

  const std::shared_ptr<ModuleTotals> totals;
  std::deque<ModuleNode>& nodes;
  std::map<uint64_t, std::shared_ptr<ModuleThreadState>> thread_states;

 private:
  static constexpr double kBudget = 0.005;                                  // of the run
  static constexpr int64_t kCostOfStretch = 2000, kCostOfOperation = 3000;  // nanoseconds

  void begin_pass(ModuleThreadState& own, Cursor first, bool must_time);
  void end_pass(ModuleThreadState& own);
  ThreadOperators* own_operators() const;
  Ticks end_stretch(ModuleThreadState& own, ThreadOperators* operators);
  void charge_time(const ModuleThreadState& thread_state, Cursor cursor, Ticks time, Ticks longest);
  void charge_stretch(ModuleThreadState& thread_state, Ticks elapsed);
  void charge_estimate(const ModuleThreadState& thread_state, const PassSample& sample, Ticks elapsed);
  void begin_stretch(ModuleThreadState& thread_state, ThreadOperators* operators);
  void mark(ModuleThreadState& own, uint32_t line, uint64_t made);
  void mark_by_stack(ModuleThreadState& own);
  void charge_memory(ModuleThreadState& thread_state, ModuleNode::Totals& totals, PassSample::Part* part);

  Recording& recording_;
  std::shared_ptr<OperatorProfile> operators_;
  Pacer pacer_{kBudget};
  std::map<uint64_t, PassKind> pass_kinds_;
  std::shared_ptr<ModuleThreadState> recent_;
  FlatMap<uint32_t> children_;
};

}  // namespace proflens

#include "profile/operator_profile.h"

#include <pthread.h>

#include <cinttypes>
#include <cstdio>

#include "profile/recording.h"
#include "profile/stack_profile.h"
#include "support/hash.h"

namespace proflens {
namespace {

constexpr double kBudget = 0.005;             // of the run
constexpr int64_t kCostOfCall = 2500;         // nanoseconds, with the caches that it spoils
constexpr int64_t kMostDebt = 50'000'000;     // of one step, which is otherwise timed to its end
constexpr int64_t kUnusedCredit = 4'000'000;  // so much shows that the modules have stopped leading
constexpr int64_t kShortestSpan = 1000;       // no launch fits in less
constexpr uint32_t kLooksPerRound = 16;
constexpr int64_t kLargeProduct = 20'000'000;  // FLOPs; timing it costs nothing beside that
constexpr size_t kMostShownTensors = 4;

// Null unless the tracer or a range has met this thread.
ThreadCounters* own_counters(int slot, uint32_t epoch) {
  ThreadCounters& counters = this_thread().counters[slot];
  return counters.epoch == epoch ? &counters : nullptr;
}

// A compiler also runs code that counts as the user's, such as what it has generated.
bool is_compiling(const Recording& recording, const StackEntry& innermost) {
  for (const StackEntry* entry = &innermost; entry->label; entry = &recording.stacks->stacks[entry->parent]) {
    if (recording.labels[entry->label - 1].category == Category::kCompile) return true;
  }
  return false;
}

template <typename Visit>
void each_shown_tensor(const OperatorCall& call, Visit visit) {
  for (size_t index = 0, shown = 0; index < call.inputs() && shown < kMostShownTensors; ++index) {
    if (TensorView tensor = call.input(index)) visit(tensor), ++shown;
  }
}

// As in `float32:8,64 float32:`, of which the second is a scalar.
Text describe_shapes(const OperatorCall& call) {
  Text text;
  each_shown_tensor(call, [&](const TensorView& tensor) {
    ((text += text.empty() ? "" : " ") += tensor.dtype) += ':';
    char word[24];
    for (size_t axis = 0; axis < tensor.dimensions; ++axis)
      text.append(word, snprintf(word, sizeof word, "%s%" PRId64, axis ? "," : "", tensor.sizes[axis]));
  });
  return text;
}

}  // namespace

OperatorProfile::OperatorProfile(Recording& recording, Timing timing)
    : timing(timing),
      slot_(recording.slot()),
      epoch_(recording.epoch()),
      shortest_span_(kShortestSpan / nanoseconds_per_tick()),
      pacer_(kBudget),
      is_timing_(timing != Timing::kNone) {}

std::shared_ptr<OperatorProfile> OperatorProfile::start(Recording& recording, Timing timing) {
  CollectorLock lock;
  recording.operators.reset(new OperatorProfile(recording, timing));
  collector.slots[recording.slot()].operators = recording.operators.get();
  collector.sees_operators.put(recording.slot(), true);
  return recording.operators;
}

void OperatorProfile::stop() {
  if (collector.slots[slot_].operators != this) return;
  collector.sees_operators.put(slot_, false);
  collector.slots[slot_].operators = nullptr;
}

ThreadOperators* OperatorProfile::attach(int slot) {
  Thread::Operators& known = this_thread().operators[slot];
  CollectorLock lock;
  known = {};
  Recording* recording = collector.slots[slot].recording;
  if (!recording || !collector.slots[slot].operators) return nullptr;
  OperatorProfile& profile = *(known.profile = recording->operators);
  known.own = profile.threads.append([&](auto& own) { own.reset(new ThreadOperators(profile)); }).get();
  known.own->system_id = this_system_id();
  known.own->posix_id = int64_t(pthread_self());
  return known.own;
}

void OperatorPause::end() const {
  Ticks spent = now() - start_;
  for (Thread::Operators& known : locals.thread->operators) {
    if (known.own) known.own->overhead += spent;
  }
}

void OperatorProfile::begin_round(bool is_timed, bool is_led) {
  is_timing_ = is_timed, is_led_ = is_led;
  looks_in_round_ = 0;
  round_ = std::max<uint32_t>(round_ + 1, 1);
}

void OperatorProfile::lead_round(Ticks time) {
  if (timing == Timing::kPaced) begin_round(wants_round(time), true);
}

void OperatorProfile::review_round() {
  if (timing != Timing::kPaced) return;
  Ticks time = now();
  if (is_led_) {
    int64_t credit = pacer_.credit(time);
    if (is_timing_ ? credit < -kMostDebt : credit > kUnusedCredit) begin_round(!is_timing_, false);
  } else if (!is_timing_ || (looks_in_round_ += 1, looks_in_round_ >= kLooksPerRound)) {
    begin_round(wants_round(time), false);
  }
}

unsigned ThreadOperators::expect(OperatorSite& site, bool is_timed, bool is_autograd_node) {
  bool is_new = site.calls <= kAlwaysTimed;
  is_timed &= profile_.timing != OperatorProfile::Timing::kNone;
  bool may_count = counts_flops && (site.multiplies || is_new);
  if (site.multiplies && cursor.idle() && profile_.open_models) profile_.multiplied_elsewhere = true;
  if (!is_timed) site.untimed += 1;
  // Without timing, nothing else would find a product among the operators that share a site.
  if (!is_timed && !may_count && !is_new) return expected_.site = nullptr, 0;
  ThreadCounters* counters = own_counters(profile_.slot_, profile_.epoch_);
  expected_ = {&site, is_timed, !is_autograd_node, now(),
               counters ? counters->accounts[kCpu].allocated.get() : 0};
  bool needs_output = counts_flops && (site.needs_output || site.calls == 1);
  return kCallbacks | (is_autograd_node ? 0 : kInputs | (needs_output ? unsigned(kOutput) : 0));
}

const ThreadOperators::Name& ThreadOperators::name_of(const OperatorCall& call) {
  std::string_view text = call.name();
  const Name*& known = names_by_hash_[std::hash<std::string_view>()(text) | 1];
  if (!known)
    known = &names_.emplace_back(Name{Text(text), flop_formula_of(text), !starts_with(text, "aten::")});
  return *known;
}

ThreadOperators::Frame* ThreadOperators::timed_caller() {
  auto found = std::find_if(frames_.rbegin(), frames_.rend(), [](Frame& frame) { return frame.is_timed; });
  return found == frames_.rend() ? nullptr : &*found;
}

void ThreadOperators::begin(const OperatorCall& call) {
  OperatorSite* site = std::exchange(expected_.site, nullptr);
  if (!site) return;
  Frame frame{call.identity(), site, &name_of(call), expected_.is_timed};
  if (frame.name->formula) begin_product(frame, call);
  if (frame.is_timed) begin_timing(frame, call);
  Ticks time = now();
  overhead += time - expected_.since;
  // torch has packed the arguments for us, which is neither the program's time nor its memory.
  if (ThreadCounters* counters = own_counters(profile_.slot_, profile_.epoch_)) {
    counters->overhead += time - expected_.since;
    counters->accounts[kCpu].allocated = expected_.allocated;
  }
  frame.start = time, frame.overhead = overhead, frame.bytes = locals.tensor_bytes;
  frames_.push_back(frame);
}

void ThreadOperators::begin_product(Frame& frame, const OperatorCall& call) {
  const FlopFormula& formula = *frame.name->formula;
  frame.site->multiplies = true;
  frame.site->needs_output |= formula.needs_output();
  if (cursor.idle() && profile_.open_models) profile_.multiplied_elsewhere = true;
  if (!counts_flops) return;
  for (Frame& outer : frames_) {
    if (!outer.name->formula) continue;
    if (outer.name->formula->kind != formula.kind) return;
    outer.counts_flops = false;
  }
  frame.counts_flops = true;
  each_shown_tensor(call, [&](const TensorView& tensor) { frame.counts_flops &= !tensor.is_stand_in; });
  if (frame.counts_flops) frame.flops = formula.count(call);
  bool is_large = frame.flops && frame.flops->flops >= kLargeProduct;
  if (is_large && !frame.is_timed && profile_.timing != OperatorProfile::Timing::kNone) {
    frame.is_timed = true;
    frame.site->untimed -= 1;
  }
}

void ThreadOperators::begin_timing(Frame& frame, const OperatorCall& call) {
  const Frame* caller = timed_caller();
  if (caller && !caller->name->runs_python) {
    frame.line = caller->line, frame.is_hidden = caller->is_hidden;
  } else {
    locate(frame);
  }
  frame.round = profile_.is_timing_ ? profile_.round_.get() : OperatorTotals::kNoRound;
  frame.repeats = std::any_of(frames_.begin(), frames_.end(),
                              [&](const Frame& outer) { return outer.name == frame.name; });
  if (!frame.is_hidden) {
    frame.by_place = &totals.place_row(*frame.site, frame.name->text, frame.line, cursor.node,
                                       cursor.phase != Phase::kForward);
    frame.by_shapes = shapes_row(frame, call);
  }
  if (profile_.spans_left > 0) {
    cut_span(expected_.since);
    uint32_t above = caller ? caller->path : 0, &path = path_ids_[hash_of({above, uintptr_t(frame.name)})];
    if (!path)
      path = (paths.append([&](OperatorPath& added) { added = {above, &frame.name->text}; }), paths.size());
    frame.path = path;
  }
  ++timed_depth_, ++locals.timed_operators;
  profile_.pacer_.charge(expected_.since, kCostOfCall);
}

// A backward operation belongs to the line that made it. What an import or a compiler runs is left out.
void ThreadOperators::locate(Frame& frame) {
  if (cursor.phase == Phase::kBackward && cursor.line) return void(frame.line = cursor.line);
  CollectorLock lock;
  Recording* recording = collector.slots[profile_.slot_].recording;
  if (!recording || recording->epoch() != profile_.epoch_ || !recording->stacks) return;
  if (StackProfile::Followed* own = recording->stacks->locate_own()) {
    frame.line = own->site().line;
    frame.is_hidden = own->stack.position().hides_libraries || is_compiling(*recording, own->stack.entry());
  }
}

OperatorRow* ThreadOperators::shapes_row(const Frame& frame, const OperatorCall& call) {
  if (!expected_.has_inputs) return nullptr;
  uint64_t key = hash_of({uintptr_t(frame.site), uintptr_t(frame.name)});
  each_shown_tensor(call, [&](const TensorView& tensor) {
    key = mixed(key, uintptr_t(tensor.dtype));
    for (size_t axis = 0; axis < tensor.dimensions; ++axis) key = mixed(key, tensor.sizes[axis]);
  });
  return totals.shapes_row(*frame.site, frame.name->text, key | 1, [&] { return describe_shapes(call); });
}

void ThreadOperators::end(const OperatorCall& call) {
  // It is the last, unless a greenlet was switched inside an operator.
  auto found = std::find_if(frames_.rbegin(), frames_.rend(),
                            [&](const Frame& frame) { return frame.identity == call.identity(); });
  if (found == frames_.rend()) return;
  Ticks time = found->is_timed ? now() : 0;
  if (found->is_timed && profile_.spans_left > 0) cut_span(time);
  Frame frame = *found;
  frames_.erase(std::next(found).base());
  if (frame.counts_flops && !std::uncaught_exceptions()) {
    std::optional<int64_t> count = frame.flops ? frame.flops->with_output(call) : std::nullopt;
    count ? flops += *count : ++uncounted_products;
  }
  if (frame.is_timed) end_timing(frame, time);
}

void ThreadOperators::end_timing(const Frame& frame, Ticks time) {
  --timed_depth_, --locals.timed_operators;
  Ticks elapsed = std::max<Ticks>(time - frame.start - (overhead - frame.overhead), 0);
  if (Frame* caller = timed_caller()) caller->in_callees += elapsed;
  OperatorFigures<double> call{1, double(elapsed), double(std::max<Ticks>(elapsed - frame.in_callees, 0)),
                               double(locals.tensor_bytes - frame.bytes)};
  if (frame.repeats) call = {0, 0, call.self, 0};  // the outer call of that name has the rest
  totals.add(*frame.site, frame.round, frame.by_place, frame.by_shapes, call);
  Ticks spent = now() - time;
  overhead += spent;
  if (ThreadCounters* counters = own_counters(profile_.slot_, profile_.epoch_)) counters->overhead += spent;
}

void ThreadOperators::cut_span(Ticks time) {
  Ticks start = std::exchange(span_since_, time);
  const Frame* running = timed_caller();
  if (!running || !running->path || time - start < profile_.shortest_span_) return;
  spans.append([&](OperatorSpan& span) { span = {start, time, running->path}; });
  profile_.spans_left -= 1;
}

}  // namespace proflens

#include "profile/native_calls.h"

#include "profile/stack_profile.h"
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

// A row's key holds these ids, its flags and its node.
constexpr int kFunctionBits = 10, kLineBits = 22;

uint32_t last_function = 0;

// Stacks are read by their size, because the thread that holds the GIL may close another thread's range.
NativeTotals place_on(ThreadTracer& tracer, const Recording& recording) {
  size_t calls = tracer.calls.size(), frames = tracer.frames.size();
  const Node* node = calls ? tracer.calls[calls - 1].node.get() : nullptr;
  const Line* line = frames ? tracer.frames[frames - 1].line.get() : nullptr;
  uint32_t flags = recording.scope & kFlat ? uint32_t(NativeTotals::kFlat) : 0;
  if (calls >= recording.options.max_depth) flags |= NativeTotals::kTooDeep;
  return {0, node ? node->id : tracer.root().id, line && line->id >> kLineBits == 0 ? line->id : 0, flags};
}

// Otherwise it only asks for something, and can be filed under a line that runs at the same time.
bool takes_time(Family family) {
  return family == Family::kMpi || family == Family::kOpenMp || family == Family::kTorchWait;
}

NativeTotals place_by_stack(Recording& recording, const NativeFunction& function) {
  CollectorLock lock;
  if (!collector.slots[recording.slot()].recording) return {};
  StackProfile::Followed* thread = recording.stacks->locate_own();
  if (!thread && !takes_time(function.family)) thread = recording.stacks->locate_owner();
  if (!thread) return {};
  Site site = thread->site();
  bool too_deep = thread->stack.entry().node_depth >= recording.options.max_depth;
  return {0, site.node, site.line >> kLineBits ? 0 : site.line,
          too_deep ? uint32_t(NativeTotals::kTooDeep) : 0};
}

}  // namespace

NativeFunction::NativeFunction(Family family, std::string_view name)
    : family(family), name(*new Text(name)), id(++last_function) {}

void NativeCalls::open(Recording& recording, ThreadTracer& owner) {
  std::lock_guard guard(lock_);
  books_ = new Books;
  recording_ = &recording;
  slot_ = recording.slot();
  owner_ = &owner;
  epoch_ = recording.epoch();
}

void NativeCalls::want(unsigned families) {
  families_ = recording_ ? families : 0;
  for (int family = 0; family < kFamilies; ++family)
    collector.wraps[family].put(slot_, families_ >> family & 1);
}

void NativeCalls::stop() {
  want(0);
  std::lock_guard guard(lock_);
  if (std::exchange(recording_, nullptr)) books_->contents.time = now();
}

void NativeCalls::discard() {
  std::lock_guard guard(lock_);
  delete std::exchange(books_, nullptr);
}

NativeCalls::Contents NativeCalls::contents() {
  std::lock_guard guard(lock_);
  if (recording_) books_->contents.time = now();
  return books_ ? books_->contents : Contents();
}

NativeTotals NativeCalls::place_of(const NativeFunction& function) {
  if (recording_->options.sampled_calls) return place_by_stack(*recording_, function);
  if (Thread* thread = locals.thread) {
    ThreadCounters& share = thread->counters[slot_];
    if (share.epoch == epoch_) {
      ThreadTracer& tracer = *share.tracer;
      if (&tracer == owner_ || !tracer.calls.empty() || !tracer.frames.empty() || host.runs_python()) {
        return place_on(tracer, *recording_);
      }
    }
  }
  if (takes_time(function.family) || host.runs_python()) return {};
  std::lock_guard guard(recording_->structure);
  return place_on(*owner_, *recording_);
}

uint32_t NativeCalls::row_of(const NativeFunction& function) {
  NativeTotals place = place_of(function);
  auto key = [&] {
    return ((uint64_t(place.node) << kLineBits | place.line) << kFunctionBits | function.id) << 2 |
           place.flags;
  };
  if (uint32_t* known = books_->rows.find(key())) return *known - 1;

  Contents& contents = books_->contents;
  if (contents.rows.size() >= recording_->options.max_nodes) {
    recording_->calls_past_node_cap += 1;
    place = {0, 0, 0, NativeTotals::kTooDeep};
  }
  uint32_t& position = books_->rows[key()];
  if (!position) {
    if (!std::exchange(books_->functions[function.id], true)) contents.functions.push_back(&function);
    place.function = function.id;
    contents.rows.push_back(place);
    position = contents.rows.size();
  }
  return position - 1;
}

NativeCall::NativeCall(const NativeFunction& function) {
  if (function.id >> kFunctionBits) return;
  blocks_ = function.family == Family::kMpi || function.family == Family::kTorchWait;
  collector.wraps[int(function.family)].each([&](int slot) {
    NativeCalls& calls = collector.slots[slot].native_calls;
    std::lock_guard guard(calls.lock_);
    if (!calls.recording_) return;
    try {
      places_[slot] = {calls.epoch_, calls.row_of(function)};
    } catch (const std::bad_alloc&) {
      return;  // the caller is C, and has its own way to run out of memory
    }
    calls.books_->contents.rows[places_[slot].row].count += 1;
    recordings_ |= 1u << slot;
  });
}

template <typename Change>
void NativeCall::update(Change change) const {
  for (unsigned left = recordings_; left; left &= left - 1) {
    int slot = __builtin_ctz(left);
    NativeCalls& calls = collector.slots[slot].native_calls;
    std::lock_guard guard(calls.lock_);
    if (calls.recording_ && calls.epoch_ == places_[slot].epoch) {
      change(calls.books_->contents.rows[places_[slot].row]);
    }
  }
}

void NativeCall::add(Quantity quantity, int64_t value) const {
  if (value >= 0) update([&](NativeTotals& row) { row.quantities[int(quantity)].add(value); });
}

bool NativeCall::is_recorded() const {
  bool recorded = false;
  update([&](NativeTotals&) { recorded = true; });
  return recorded;
}

Lap::Lap(const NativeCall& call) : call_(call), start_(now()) {
  call_.update([&](NativeTotals& row) { row.open_laps += 1, row.open_starts += start_; });
}

Lap::~Lap() {
  Ticks elapsed = std::max<Ticks>(now() - start_ - left_out_, 0);
  if (call_.blocks_) locals.waited += elapsed;
  call_.update([&](NativeTotals& row) {
    row.open_laps -= 1, row.open_starts -= start_;
    row.laps.add(elapsed);
  });
}

}  // namespace proflens

#include "inspector/peak_inspector.h"

#include <algorithm>

#include "cpython/gil.h"
#include "cpython/session.h"
#include "profile/stack_profile.h"

namespace proflens {
namespace {

constexpr size_t kMostOwned = 2048, kMostHighs = 128, kMostSought = 1000;
constexpr int kFollowUps = 8;
constexpr int64_t kWorthSeeking = 1 << 20;
constexpr int64_t kNear = 2 * kLargeSize;  // small blocks can make up such a difference

// So that slow growth is a bounded number of such steps.
bool is_clearly_above(int64_t level, int64_t last) {
  return level - last >= std::max(last / 128, 8 * kLargeSize);
}

// It runs in the middle of an assignment, which has released the old value.
bool is_in_finalizer() {
  RunningFrame frame = RunningFrame::innermost(PyGILState_GetThisThreadState());
  while (frame && !is_named(frame.code()->co_name, "__del__")) frame = frame.caller();
  return bool(frame);
}

}  // namespace

void Highs::add(std::vector<Owned> owned, int64_t level, uint32_t line) {
  if (level < bound) return;
  int64_t without = level;
  for (const Owned& block : owned) without -= block.size;
  bound = std::max(bound, without);
  auto [known, is_new] = levels.try_emplace(std::move(owned), level, line);
  if (level > known->second.first) known->second = {level, line};
  if (levels.size() <= kMostHighs) return;
  // The lower half counts as if nothing were owned there, which can only promise less.
  std::vector<std::pair<int64_t, uint32_t>> ordered;
  for (auto& entry : levels) ordered.push_back(entry.second);
  std::sort(ordered.begin(), ordered.end());
  auto middle = ordered[kMostHighs / 2];
  for (auto at = levels.begin(); at != levels.end();) at = at->second <= middle ? levels.erase(at) : ++at;
  add({}, middle.first, middle.second);
}

PeakInspector::PeakInspector(Session& session)
    : keys(*session.recording), session_(session), tracker_(*session.recording->tracker) {}

bool PeakInspector::before_allocation(int gpu, int64_t size) {
  int device = 0;
  while (device < tracker_.devices() && tracker_.counters(device).gpu != gpu) ++device;
  if (device == tracker_.devices()) return false;  // a card's first block
  const DeviceCounters& counters = tracker_.counters(device);
  int64_t level = counters.level + std::min(size, INT64_MAX / 2);
  if (level > counters.peak) {
    bool is_clear = is_clearly_above(level, clear_peaks_[device]);
    // Only what the allocator then grants counts.
    if (is_clear) clear_peaks_[device] = counters.peak;
    has_risen_ |= is_clear;
    if (device == kCpu) peak_at_look_ = level;
    if (look(Moment::kBeforeAssignment, is_clear ? nullptr : &at_new_peaks_)) follow_ups_ = kFollowUps;
    return is_clear;
  }
  if (level + kNear > highs[device].bound && look(Moment::kBeforeAssignment, &near_peaks_)) {
    if (level + kNear > counters.peak) follow_ups_ = std::max(follow_ups_, 1);
    return false;
  }
  return before_release();
}

bool PeakInspector::before_release() {
  // 3.11.0 clears a frame's variables while it still counts as running.
  if (!follow_ups_ || Py_Version < 0x030B0100) return false;
  follow_ups_ -= 1;
  bool looked = look(Moment::kForNames, has_risen_ ? nullptr : &at_new_peaks_);
  return looked && std::exchange(has_risen_, false);
}

bool PeakInspector::has_crept() {
  const DeviceCounters& counters = tracker_.counters(kCpu);
  if (!tracker_.newest_large() || !is_clearly_above(counters.peak, peak_at_look_)) return false;
  peak_at_look_ = counters.peak;
  return true;
}

bool PeakInspector::is_near_bound() const {
  return tracker_.counters(kCpu).level + kNear > highs[kCpu].bound;
}

void PeakInspector::look_if_in_budget(bool at_line_event) {
  if (tracker_.newest_large())
    look(at_line_event ? Moment::kBeforeAssignment : Moment::kAnywhere, &at_new_peaks_);
}

std::vector<UserFrame> PeakInspector::frames_of_owner() const {
  std::vector<UserFrame> frames;
  PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Main());
  while (thread && thread != owner_) thread = PyThreadState_Next(thread);
  StackProfile* stacks = session_.recording->stacks.get();
  if (StackProfile::Followed* owner = thread && stacks ? stacks->locate_owner() : nullptr)
    owner->stack.user_frames(frames);
  auto has_ended = [&](const UserFrame& frame) { return !RunningFrame::at(thread, frame.address); };
  if (std::any_of(frames.begin(), frames.end(), has_ended)) frames.clear();
  return frames;
}

bool PeakInspector::look(Moment moment, Budget* budget) {
  if (budget && !budget->has_time()) return false;
  int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  std::vector<UserFrame> frames;
  std::vector<Holdings::Block> blocks;
  bool paused, is_own = thread_runs_python();
  {
    // A library's own threads allocate for the line that waits for them.
    PythonPause pause(is_own ? PyGILState_GetThisThreadState() : nullptr);
    paused = pause.holds();
    frames = is_own ? session_.user_frames() : paused ? frames_of_owner() : frames;
    if (frames.empty()) return false;
    Holdings holdings(tracker_, keys, is_own && moment == Moment::kBeforeAssignment && !is_in_finalizer());
    for (const UserFrame& frame : frames) holdings.add(frame, paused);
    blocks = holdings.blocks();
  }
  name(blocks, paused && is_own);
  if (moment != Moment::kForNames) turn(blocks, frames.back().line->id);
  if (budget) budget->spend(nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start);
  return true;
}

void PeakInspector::name(const std::vector<Holdings::Block>& blocks, bool saw_all) {
  std::map<uintptr_t, Named> before = std::exchange(named_, {});
  for (const Holdings::Block& block : blocks) {
    tracker_.name(block.address, block.name, block.shape.dtype, block.shape.sizes);
    named_[block.address] = {block.serial, &this_thread(), block.is_barely_viewed};
  }
  for (auto [address, named] : before) {
    LiveBlock block;
    if (named_.count(address) || !tracker_.look_up(address, block) || block.serial != named.serial) continue;
    if (!saw_all || named.thread != &this_thread()) {
      named_[address] = named;
    } else {  // it has left its variable for another holder, which a search may find
      tracker_.name(address, "", "", {});
      sought_.erase(block.serial);
      let_go_.insert(block.serial);
      if (let_go_.size() > kMostSought) let_go_.erase(let_go_.begin());
    }
  }
}

void PeakInspector::turn(const std::vector<Holdings::Block>& blocks, uint32_t line) {
  for (const PeakInterval& interval : tracker_.end_intervals(line)) {
    if (interval.high >= highs[interval.device].bound) {
      std::vector<Owned> alive;
      for (auto& [key, size] : proven_) {
        if (key.first == interval.device) alive.push_back({size, key.second});
      }
      highs[interval.device].add(std::move(alive), interval.high, interval.line);
    }
    forget_proof(interval.freed);
  }
  for (const Holdings::Block& block : blocks) {
    if (block.owners.empty()) continue;
    auto known = proofs_.find(block.address);
    const Variable& owner = block.owners[0];
    if (!owner.settled && known != proofs_.end() && known->second.owners[0].line == owner.line)
      continue;  // the earlier proof on this line says at least as much
    if (proofs_.size() >= kMostOwned && known == proofs_.end()) {
      auto least = std::min_element(proofs_.begin(), proofs_.end(), [](auto& one, auto& other) {
        return one.second.size < other.second.size;
      });
      if (least->second.size >= block.size) break;
      tracker_.watch(least->first, 0);
      forget_proof(least->first);
    }
    if (!tracker_.watch(block.address, block.serial)) continue;
    forget_proof(block.address);
    proofs_[block.address] = {block.device, block.size, block.owners};
    proven_[{block.device, block.owners}] += block.size;
  }
}

void PeakInspector::forget_proof(uintptr_t address) {
  auto proof = proofs_.find(address);
  if (proof == proofs_.end()) return;
  auto sum = proven_.find({proof->second.device, proof->second.owners});
  if ((sum->second -= proof->second.size) == 0) proven_.erase(sum);
  proofs_.erase(proof);
}

void PeakInspector::finish() { turn({}, 0); }

int64_t PeakInspector::unexplained_bytes(uint64_t settled, int64_t least) {
  int64_t bytes = 0, level = 0;
  for (int device = 0; device < tracker_.devices(); ++device) level += tracker_.counters(device).level;
  if (level < least) return 0;
  for (const LiveBlock& block : tracker_.born_after(0, 0))
    bytes += block.serial <= settled || let_go_.count(block.serial) ? block.size : 0;
  return bytes >= std::max(least, level / 5) ? bytes : 0;
}

std::vector<LiveBlock> PeakInspector::take_unnamed(const std::vector<UserFrame>& frames, uint64_t settled) {
  std::vector<LiveBlock> fresh;
  std::set<uint64_t> sought;
  int64_t bytes = 0;
  std::vector<LiveBlock> candidates = tracker_.born_after(0, 0);
  for (auto& [address, named] : named_) {
    LiveBlock block;
    if (named.is_barely_viewed && tracker_.look_up(address, block)) candidates.push_back(block);
  }
  for (const LiveBlock& block : candidates) {
    auto made_it = [&](const UserFrame& frame) { return frame.line->id == block.line; };
    if (sought_.count(block.serial)) {
      sought.insert(block.serial);
    } else if (block.serial <= settled || std::none_of(frames.begin(), frames.end(), made_it)) {
      fresh.push_back(block);
      bytes += block.size;
    }
  }
  sought_ = std::move(sought);
  if (bytes < kWorthSeeking) return {};
  for (const LiveBlock& block : fresh) sought_.insert(block.serial);
  std::sort(fresh.begin(), fresh.end(), [](auto& one, auto& other) {
    return std::pair(-one.size, one.serial) < std::pair(-other.size, other.serial);
  });
  fresh.resize(std::min(fresh.size(), kMostSought));
  return fresh;
}

}  // namespace proflens

#include "profile/thread_positions.h"

namespace proflens {
namespace {

constexpr uint64_t kTicksToForget = 256;
constexpr int kSecondsKept = 15;  // a shutdown's length, for which the wait of an ended thread still matters

}  // namespace

void ThreadPositions::begin_tick(Ticks time) {
  time_ = time;
  if (++ticks_ % kTicksToForget == 0) forget_ended_threads();
}

void ThreadPositions::note(const ThreadSample& sample, const StackEntry& entry, bool is_main,
                           bool is_daemon) {
  Track& track = tracks_[sample.system_id];
  ThreadPosition& now = track.now;
  bool is_new = !std::exchange(track.tick, ticks_), moved = entry.id != now.stack;
  bool both_running = is_running(sample.state) && is_running(now.state);
  if (is_new || moved || (!both_running && (sample.has_run || sample.state != now.state))) {
    keep_if_long(track);
    now.since = time_;
  }
  if (is_new || (moved && (!entry.user_line || entry.user_line != track.line))) now.line_since = time_;
  track.line = entry.user_line;
  Wait wait = is_running(sample.state) ? Wait::kNone : wait_in(sample.call);
  uintptr_t lock = sample.state == State::kLock && wait != Wait::kNone ? sample.call.arguments[0] : 0;
  now = {sample.system_id, entry.id,  sample.state,   wait,      lock,
         is_main,          is_daemon, now.line_since, now.since, time_};
}

void ThreadPositions::keep_if_long(Track& track) const {
  if (track.now.until - track.now.since >= second_ && !is_running(track.now.state)) track.earlier = track.now;
}

void ThreadPositions::forget_ended_threads() {
  std::vector<int> ended;
  tracks_.each([&](uint64_t system_id, Track& track) {
    if (track.tick + 1 >= ticks_) return;
    keep_if_long(track);
    if (!track.earlier.stack || time_ - track.earlier.until > kSecondsKept * second_)
      ended.push_back(system_id);
  });
  for (int system_id : ended) {
    Track track;
    tracks_.take(system_id, track);
  }
}

std::vector<ThreadPosition> ThreadPositions::current() {
  std::vector<ThreadPosition> found;
  tracks_.each([&](uint64_t, Track& track) {
    if (track.tick == ticks_) found.push_back(track.now);
  });
  return found;
}

std::vector<ThreadPosition> ThreadPositions::earlier_waits() {
  std::vector<ThreadPosition> found;
  tracks_.each([&](uint64_t, Track& track) {
    if (track.tick != ticks_) keep_if_long(track);
    if (track.earlier.stack && time_ - track.earlier.until <= kSecondsKept * second_)
      found.push_back(track.earlier);
  });
  return found;
}

}  // namespace proflens

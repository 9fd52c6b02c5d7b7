#include "resident/resident_watch.h"

#include <unistd.h>

#include <algorithm>

#include "profile/recording.h"
#include "profile/stack_profile.h"
#include "resident/resident_profile.h"

namespace proflens {
namespace {

constexpr int64_t kMillisecond = 1'000'000, kSecond = 1000 * kMillisecond;
constexpr int64_t kMebibyte = 1 << 20, kNotable = kMebibyte / 4;
constexpr size_t kMostAsked = 8, kMostRemembered = 1024;
// Each hurried tick is paid for by this much time, and a thousand may be owed.
constexpr int64_t kHurriedPrice = 20 * kMillisecond, kMostOwed = 1000 * kHurriedPrice;

}  // namespace

ResidentWatch::ResidentWatch(Recording* attached)
    : attached_(attached), process_(attached ? attached->other_process : 0) {}

template <typename Visit>
void ResidentWatch::each_resident(Visit visit) {
  auto if_measured = [&](Recording& recording) {
    if (recording.stacks && recording.stacks->resident && !recording.stopped())
      visit(recording, *recording.stacks->resident);
  };
  attached_ ? if_measured(*attached_) : collector.each_recording(if_measured);
}

int64_t ResidentWatch::new_faults_of(int system_id) {
  if (faults_.size() >= kMostRemembered) faults_ = {};
  int64_t total = page_faults_of(process_, system_id).value_or(0);
  return total - std::exchange(faults_[system_id], total);
}

// Growth belongs to the thread that had the page faults. Where threads outside Python had them, it belongs to
// the thread that they most likely work for: one that is inside a library, and not waiting for Python.
ResidentWatch::Cause ResidentWatch::cause_of(int64_t change, const std::vector<Thread>& threads,
                                             StackProfile& profile) {
  if (change >= kNotable) {
    const Thread* busiest = nullptr;
    int64_t most = 0;
    size_t asked = 0;
    for (const Thread& thread : threads) {
      int64_t faults = thread.has_run && asked++ < kMostAsked ? new_faults_of(thread.system_id) : 0;
      if (faults > most) most = faults, busiest = &thread;
    }
    // A fault brings at most a huge page.
    if (busiest && most * 2 * kMebibyte >= change && (most >= 16 || is_running(busiest->state)))
      return {busiest};
  }
  auto likelihood = [&](const Thread& thread) {
    uint32_t stack = profile.stack_of(thread.system_id);
    bool in_library =
        thread.state == State::kNative || (thread.state == State::kLock && !thread.waits_for_python);
    return std::tuple(change >= kNotable ? in_library : is_running(thread.state),
                      stack && profile.stacks[stack].user_line, thread.has_run, thread.system_id == mover_);
  };
  auto likeliest = std::max_element(
      threads.begin(), threads.end(),
      [&](const Thread& one, const Thread& other) { return likelihood(one) < likelihood(other); });
  return {likeliest == threads.end() ? nullptr : &*likeliest, change < kNotable};
}

void ResidentWatch::tick(const std::vector<Thread>& threads) {
  int64_t time = nanoseconds(CLOCK_MONOTONIC), unexplained = 0, suspected = 0;
  std::optional<Cause> cause;
  std::optional<CollectorLock> lock(std::in_place);
  each_resident([&](Recording& recording, ResidentProfile& resident) {
    std::optional<ResidentProfile::Reading> reading = resident.read();
    if (!reading) return;
    StackProfile& profile = *recording.stacks;
    if (!cause) {
      cause = cause_of(reading->change, threads, profile);
      State state = cause->thread ? cause->thread->state : State::kLock;
      bool goes_on = state == State::kPython || state == State::kSleep || state == State::kIo;
      foreign_ticks_ = !cause->is_own_doing && goes_on ? foreign_ticks_ + 1 : 0;
      if (cause->thread) mover_ = cause->thread->system_id;
      held_ = reading->size.held(), shared_ = reading->size.shared;
      if ((is_forked_ = resident.is_forked)) {
        int64_t before = std::exchange(process_faults_, page_faults_of(process_).value_or(-1));
        if (before >= 0) suspected = (process_faults_ - before) * getpagesize() - std::abs(reading->change);
      }
    }
    uint32_t running = profile.stack_of(mover_);
    std::optional<int64_t> small_heap;
    if (recording.tracker) small_heap = recording.accountant().small_heap();
    unexplained = std::max(unexplained, resident.charge(reading->size, running, small_heap));
    if (foreign_ticks_ >= 2) resident.doubt(running);
    if (suspected > 0) resident.suspect_copies(suspected, running);
    for (const Thread& thread : threads) {
      if (thread.has_run) resident.see(profile.stack_of(thread.system_id));
    }
  });
  lock.reset();

  is_hurried_ = unexplained >= kMebibyte / 2 && hurried_until_ < time + kMostOwed;
  if (is_hurried_) hurried_until_ = std::max(hurried_until_, time) + kHurriedPrice;
  suspected_ += std::max<int64_t>(suspected, 0);
  if (cause && is_sharing_due(time)) read_sharing(mover_);
}

// It takes milliseconds for each gigabyte. Only while it keeps finding news may it have more than a hundredth
// of the time.
bool ResidentWatch::is_sharing_due(int64_t time) const {
  if (!is_forked_ && shared_ < 4 * kMebibyte) return false;
  int64_t waited = time - sharing_read_at_, step = std::max(4 * kMebibyte, held_ / 64);
  bool has_news = suspected_ >= step || std::abs(shared_ - shared_then_) >= step;
  if (has_news && waited >= (was_fruitless_ ? 200 : 16) * sharing_cost_) return true;
  return sharing_read_at_ && waited >= std::max(kSecond / 10, (shared_ >= step ? 100 : 1000) * sharing_cost_);
}

void ResidentWatch::read_sharing(int system_id) {
  int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  std::optional<Sharing> sharing = sharing_of(process_, shared_);
  sharing_cost_ = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start;
  sharing_read_at_ = nanoseconds(CLOCK_MONOTONIC);
  int64_t copied = sharing ? std::abs(std::exchange(inherited_, sharing->inherited) - sharing->inherited) : 0;
  was_fruitless_ = copied <= suspected_ / 4;
  suspected_ = 0, shared_then_ = shared_;
  if (!sharing) return;
  CollectorLock lock;
  each_resident([&](Recording& recording, ResidentProfile& resident) {
    resident.set_sharing(*sharing, recording.stacks->stack_of(system_id));
  });
}

}  // namespace proflens

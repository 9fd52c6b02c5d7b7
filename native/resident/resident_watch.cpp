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

// Growth belongs to the threads that had the page faults. Empty if threads outside Python had most of them.
std::vector<ResidentWatch::Part> ResidentWatch::parts_by_faults(int64_t shared_growth,
                                                                const std::vector<Thread>& threads) {
  std::vector<Part> parts;
  size_t asked = 0;
  double faults = 0;
  for (const Thread& thread : threads) {
    double own = !thread.still_for && asked++ < kMostAsked ? new_faults_of(thread.system_id) : 0;
    if (own > 0) parts.push_back({thread.system_id, own, 0}), faults += own;
  }
  int64_t before = std::exchange(faults_of_all_, page_faults_of(process_).value_or(0));
  if (parts.empty() || 4 * faults < faults_of_all_ - before) return {};

  // Nothing says whose faults were in shared memory, but their number.
  double pages = std::max<double>(shared_growth / getpagesize(), 0);
  Part& sharer = *std::min_element(parts.begin(), parts.end(), [&](const Part& one, const Part& other) {
    return std::abs(one.anonymous - pages) < std::abs(other.anonymous - pages);
  });
  double explained = std::min(pages, sharer.anonymous - 0.5);
  sharer.shared = 1, sharer.anonymous -= explained;
  for (Part& part : parts) part.anonymous /= faults - explained;
  return parts;
}

// A library's own threads most likely work for a thread that is inside a library, and not waiting for Python.
const ResidentWatch::Thread* ResidentWatch::likeliest(bool grows, const std::vector<Thread>& threads,
                                                      StackProfile& profile) const {
  auto likelihood = [&](const Thread& thread) {
    uint32_t stack = profile.stack_of(thread.system_id);
    bool waits_in_library = thread.state == State::kLock && !thread.waits_for_python;
    bool fits = grows ? waits_in_library || thread.state == State::kNative : is_running(thread.state);
    return std::tuple(stack && profile.stacks[stack].user_line, fits, thread.system_id == grower_,
                      waits_in_library, -thread.still_for);
  };
  auto found = std::max_element(threads.begin(), threads.end(), [&](const Thread& one, const Thread& other) {
    return likelihood(one) < likelihood(other);
  });
  return found == threads.end() ? nullptr : &*found;
}

// The largest part comes last. There is at least one.
std::vector<ResidentWatch::Part> ResidentWatch::parts_of(const ResidentSize& before,
                                                         const ResidentSize& after,
                                                         const std::vector<Thread>& threads,
                                                         StackProfile& profile) {
  bool grows = after.held() - before.held() >= kNotable, is_foreign = false;
  std::vector<Part> parts =
      grows ? parts_by_faults(after.shared - before.shared, threads) : std::vector<Part>();
  std::sort(parts.begin(), parts.end(),
            [](auto& one, auto& other) { return one.anonymous < other.anonymous; });
  if (parts.empty()) {
    const Thread* thread = likeliest(grows, threads, profile);
    parts.push_back({thread ? thread->system_id : 0});
    is_foreign =
        grows && thread &&
        (thread->state == State::kPython || thread->state == State::kSleep || thread->state == State::kIo);
  }
  foreign_ticks_ = is_foreign ? foreign_ticks_ + 1 : 0;
  if (grows) grower_ = parts.back().system_id;
  return parts;
}

// The bytes of the page faults that have added no page.
int64_t ResidentWatch::suspected_copies(int64_t change) {
  int64_t before = std::exchange(process_faults_, page_faults_of(process_).value_or(-1));
  return before < 0 ? 0 : std::max<int64_t>((process_faults_ - before) * getpagesize() - std::abs(change), 0);
}

void ResidentWatch::tick(const std::vector<Thread>& threads) {
  int64_t time = nanoseconds(CLOCK_MONOTONIC), unexplained = 0, suspected = 0;
  std::vector<Part> parts;
  std::optional<CollectorLock> lock(std::in_place);
  each_resident([&](Recording& recording, ResidentProfile& resident) {
    const ResidentSize before = resident.size();
    std::optional<ResidentSize> after = resident.read();
    if (!after) return;
    StackProfile& profile = *recording.stacks;
    if (parts.empty()) {
      parts = parts_of(before, *after, threads, profile);
      held_ = after->held(), shared_ = after->shared, is_forked_ = resident.is_forked;
      if (is_forked_) suspected = suspected_copies(after->held() - before.held());
    }
    ResidentSize so_far{before.anonymous, before.shared, after->mapped};
    std::optional<int64_t> small_heap =
        recording.tracker ? recording.accountant().small_heap() : std::nullopt;
    uint32_t running = 0;
    for (const Part& part : parts) {
      so_far.anonymous += part.anonymous * (after->anonymous - before.anonymous);
      so_far.shared += part.shared * (after->shared - before.shared);
      running = profile.stack_of(part.system_id);
      unexplained += &part == &parts.back() ? resident.charge(*after, running, small_heap)
                                            : resident.charge(so_far, running);
    }
    if (foreign_ticks_ >= 2) resident.doubt(running);
    if (suspected) resident.suspect_copies(suspected, running);
    for (const Thread& thread : threads) {
      if (!thread.still_for) resident.see(profile.stack_of(thread.system_id));
    }
  });
  lock.reset();

  is_hurried_ = unexplained >= kMebibyte / 2 && hurried_until_ < time + kMostOwed;
  if (is_hurried_) hurried_until_ = std::max(hurried_until_, time) + kHurriedPrice;
  suspected_ += suspected;
  if (!parts.empty() && is_sharing_due(time)) read_sharing(parts.back().system_id);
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

#include "sampler/outside_sampler.h"

#include <algorithm>

#include "sampler/pacing.h"

namespace proflens {
namespace {

constexpr int64_t kMillisecond = 1'000'000, kSecond = 1000 * kMillisecond;

struct Attachments {
  std::mutex lock;  // held through a round of ticks
  std::vector<Attachment*> sampled;
  OwnThread thread;
  std::atomic<bool> stopping{false};
};

Attachments& attachments() {
  static Attachments& all = *new Attachments;
  return all;
}

// `cost` is the CPU time of a round.
int64_t interval_at(int64_t age, int64_t cost) {
  int64_t interval =
      age < kSecond ? std::max(2 * kMillisecond, 10 * cost) : std::max(4 * kMillisecond, 50 * cost);
  return std::min(interval, kSecond / 4);
}

}  // namespace

Attachment::Attachment(std::unique_ptr<InterpreterReader> reader, const Options& options, Rules rules)
    : reader_(std::move(reader)),
      recording_(Recording::of_another_process(options, std::move(rules), *reader_)) {
  sampler_.attach(*reader_, *recording_);
  sampler_.tick_from_outside();
  Attachments& all = attachments();
  std::lock_guard guard(all.lock);
  all.sampled.push_back(this);
  if (all.sampled.size() > 1) return;
  all.stopping = false;
  if (all.thread.start("proflens-attach", run, nullptr)) return;
  all.sampled.clear();
  throw std::bad_alloc();
}

void Attachment::stop() {
  Attachments& all = attachments();
  std::unique_lock guard(all.lock);
  auto own = std::find(all.sampled.begin(), all.sampled.end(), this);
  if (own == all.sampled.end()) return;
  all.sampled.erase(own);
  if (!recording_->stopped()) sampler_.tick_from_outside();
  recording_->stop();
  if (!all.sampled.empty()) return;
  all.stopping = true;
  guard.unlock();
  all.thread.join();
}

void Attachment::run(void*) {
  prepare_sampling_thread();
  Attachments& all = attachments();
  int64_t began = nanoseconds(CLOCK_MONOTONIC), cost = 0, spent = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  while (!all.stopping) {
    int64_t interval = interval_at(nanoseconds(CLOCK_MONOTONIC) - began, cost);
    timespec pause{0, long(interval / 2 + next_random() % interval)};
    nanosleep(&pause, nullptr);
    std::lock_guard guard(all.lock);
    for (Attachment* one : all.sampled) {
      if (!one->recording_->stopped() && !one->sampler_.tick_from_outside()) one->recording_->stop();
    }
    int64_t before = std::exchange(spent, nanoseconds(CLOCK_THREAD_CPUTIME_ID));
    cost += (spent - before - cost) / 16;
  }
}

}  // namespace proflens

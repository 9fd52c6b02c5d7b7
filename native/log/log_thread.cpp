#include "log/log_thread.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <new>

#include "sampler/sampler.h"

namespace proflens {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kInterval = kSecond;
constexpr int64_t kShortestInterval = 20'000'000;
constexpr int64_t kLookInterval = 50'000'000;  // for the end of the job, or of the program's last thread
constexpr int64_t kWaitForLocks = 20'000'000;
constexpr int64_t kWaitForDisk = 5 * kSecond;

template <typename Condition>
bool wait_until(Condition holds, int64_t patience) {
  int64_t deadline = nanoseconds(CLOCK_MONOTONIC) + patience;
  while (!holds()) {
    if (nanoseconds(CLOCK_MONOTONIC) > deadline) return false;
    timespec moment{0, 100'000};
    nanosleep(&moment, nullptr);
  }
  return true;
}

}  // namespace

// Never destroyed: it may still be running when the process exits.
LogThread& log_thread = *new LogThread;

LogThread::Change::Change() { ++log_thread.changes_; }
LogThread::Change::~Change() { --log_thread.changes_; }

LogThread::LogThread() : process_(getpid()), due_(nanoseconds(CLOCK_MONOTONIC) + kInterval) {}

void LogThread::forget_all_after_fork() {
  new (this) LogThread;
  log_writes = 0;
}

void LogThread::add(LogFile* log) {
  AllocationTracker::on_alarm = [] { log_thread.hurry(); };
  watch_first_thread();
  {
    std::scoped_lock guard(writing_, listing_);
    logs_.push_back(log);
  }
  running_ ? wake() : start();
}

void LogThread::remove(LogFile* log) {
  {
    std::scoped_lock guard(writing_, listing_);
    logs_.erase(std::remove(logs_.begin(), logs_.end(), log), logs_.end());
  }
  if (logs_.empty()) stop();
}

void LogThread::watch_file(WatchedFile file) {
  std::lock_guard guard(writing_);
  watched_ = std::move(file);
}

void LogThread::start() {
  if (running_ || pauses_ > 0 || logs_.empty()) return;
  stopping_ = false;
  running_ = thread_.start("proflens-log", [](void* self) { static_cast<LogThread*>(self)->run(); }, this);
}

void LogThread::stop() {
  if (!running_.exchange(false)) return;
  stopping_ = true;
  wake();
  thread_.join();
}

// A child forked from a thread never calls exit: it ends with its last thread, which must not be ours.
void LogThread::watch_first_thread() {
  auto at_its_end = [](void*) {
    fflush(nullptr);  // glibc leaves that to the last thread, and ours lack the program's descriptors
    log_thread.first_thread_ended_ = true;
    log_thread.wake();
  };
  static pthread_key_t key;
  static bool has_key = pthread_key_create(&key, at_its_end) == 0;
  RecursionGuard recursion_guard;
  if (has_key && syscall(SYS_gettid) == getpid()) pthread_setspecific(key, &key);
}

bool LogThread::is_locked() {
  if (changes_ || !listing_.try_lock()) return true;
  bool locked = std::any_of(logs_.begin(), logs_.end(), [](LogFile* log) { return log->is_locked(); });
  listing_.unlock();
  return locked;
}

bool LogThread::logs_stay_locked() {
  return getpid() == process_ && !wait_until([&] { return !is_locked(); }, kWaitForLocks);
}

bool LogThread::write_ending(Ending ending) {
  if (getpid() != process_) return true;
  if (!wait_until([&] { return !unfinished_ || (running_ && !is_locked()); }, kWaitForLocks)) return false;
  if (!unfinished_) return true;
  if (ending.kind != Ending::kNone) sampler.await_tick();
  ending_ = ending;
  unsigned ticket = ++endings_asked_;
  wake();
  wait_until([&] { return endings_written_ >= ticket || !running_; }, kWaitForDisk);
  if (endings_written_ < ticket) return running_;  // a disk that hangs is not waited for twice
  if (ending.kind != Ending::kNone && wait_until([&] { return listing_.try_lock(); }, kWaitForLocks)) {
    for (LogFile* log : logs_) log->say_last_words();
    listing_.unlock();
  }
  return true;
}

void LogThread::run() {
  while (!stopping_) {
    if (unsigned asked = endings_asked_; asked != endings_written_) {
      std::lock_guard guard(writing_);
      for (LogFile* log : logs_) log->checkpoint(ending_);
      endings_written_ = asked;
    } else if (first_thread_ended_ && count_program_threads() <= 1) {
      std::lock_guard guard(writing_);
      for (LogFile* log : logs_) log->checkpoint({Ending::kExit});
      running_ = false;
      return;
    } else {
      checkpoint_or_sleep();
    }
  }
}

void LogThread::checkpoint_or_sleep() {
  if (hurried_.exchange(false)) due_ = std::min(due_, earliest_);
  int64_t start = nanoseconds(CLOCK_MONOTONIC);
  bool is_due = start >= due_, has_periodic_log = false;
  std::unique_lock guard(writing_);
  for (LogFile* log : logs_) {
    if (!log->wants_checkpoints()) continue;
    has_periodic_log = true;
    if (is_due || log->job_is_over()) log->checkpoint();
    if (log->error() == ECANCELED && LogFile::on_job_over) LogFile::on_job_over();
  }
  if (!watched_.path.empty() && (access(watched_.path.c_str(), F_OK) == 0) != watched_.exists)
    std::exchange(watched_, {}).on_change();
  guard.unlock();

  int64_t end = nanoseconds(CLOCK_MONOTONIC);
  if (is_due) {
    // However large the totals or slow the disk, checkpoints take a small part of the time.
    int64_t rest = 20 * (end - start);
    due_ = end + std::max(kInterval, std::min(rest, 10 * kInterval));
    earliest_ = end + std::max(kShortestInterval, rest);
  }
  if (!has_periodic_log && !first_thread_ended_) return wakeup_.wait();
  wakeup_.wait_for(std::min(due_ - end, kLookInterval));
}

}  // namespace proflens

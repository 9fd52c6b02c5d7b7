#include "log/log_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <new>

#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

constexpr int64_t kInterval = 1'000'000'000;
constexpr int64_t kShortestInterval = 20'000'000;
constexpr int64_t kSharpGrowth = 256 << 20;
constexpr size_t kObsoleteKept = 64 << 10;
constexpr int64_t kWaitForLocks = 20'000'000;
constexpr int64_t kWaitForDisk = 5'000'000'000;
constexpr int64_t kLookInterval = 50'000'000;  // for the end of the job

// The file is open only for a moment: a program may close or reuse any descriptor that it did not open.
class FileSink : public Sink {
 public:
  FileSink(const Text& path, int flags) : file_(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666)) {
    if (file_ < 0) error_ = errno;
  }

  void write(std::string_view bytes) override {
    while (!error_ && !bytes.empty()) {
      ++log_writes;
      ssize_t count = ::write(file_, bytes.data(), bytes.size());
      if (count > 0) bytes_logged += count;
      --log_writes;
      if (count < 0 && errno != EINTR) error_ = errno;
      if (count <= 0) continue;
      bytes.remove_prefix(count);
      written += count;
    }
  }

  int close() {
    if (file_ >= 0 && ::close(file_) != 0 && !error_) error_ = errno;
    return error_;
  }

  size_t written = 0;

 private:
  int file_;
  int error_ = 0;
};

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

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

// Once the first thread has ended. The kernel still lists that one, and the folder has two links of its own.
bool is_last_thread() {
  struct stat threads;
  return stat("/proc/self/task", &threads) != 0 || threads.st_nlink <= 4;
}

class CheckpointThread {
 public:
  CheckpointThread() { sem_init(&wakes_, 0, 0); }

  void start() {
    if (running_ || forks_ > 0 || logs.empty()) return;
    stopping_ = false;
    RecursionGuard recursion_guard;
    SignalsBlocked inherited;  // so that the new thread never takes one of the program's signals
    auto entry = [](void* self) -> void* { return static_cast<CheckpointThread*>(self)->run(), nullptr; };
    running_ = pthread_create(&thread_, nullptr, entry, this) == 0;
    bool named = running_ && pthread_setname_np(thread_, kLogThreadName) == 0;
    if (named) bytes_logged += sizeof kLogThreadName - 1;  // which glibc has written to /proc
  }

  void stop() {
    if (!running_.exchange(false)) return;
    RecursionGuard recursion_guard;
    stopping_ = true;
    wake();
    pthread_join(thread_, nullptr);
    // The kernel counts a thread for a moment after the join.
    long id = id_.exchange(0);
    for (int i = 0; i < 10'000 && syscall(SYS_tgkill, process_, id, 0) == 0; ++i) sched_yield();
  }

  void pause() { ++forks_, stop(); }
  void resume() { forks_ -= forks_ > 0, start(); }
  void hurry() { hurried_ = true, wake(); }
  void note_end_of_first_thread() { first_thread_ended_ = true, wake(); }

  bool write_ending(Ending ending) {
    if (getpid() != process_) return true;
    if (!wait_until([&] { return !unfinished || can_write(); }, kWaitForLocks)) return false;
    if (!unfinished) return true;
    ending_ = ending;
    unsigned ticket = ++endings_asked_;
    wake();
    wait_until([&] { return endings_written_ >= ticket || !running_; }, kWaitForDisk);
    return endings_written_ >= ticket || running_;  // a disk that hangs is not waited for twice
  }

  std::mutex writing;  // also guards `logs`
  std::vector<LogFile*> logs;
  std::atomic<int> unfinished{0};
  std::atomic<int> changing{0};  // logs that one of the program's threads is opening or finishing
  SpinLock listing;              // also held to change `logs`, for readers that cannot wait for the disk

 private:
  void wake() { sem_post(&wakes_); }  // safe in a signal handler, unlike a condition variable

  bool can_write() {
    if (!running_ || changing || !listing.try_lock()) return false;
    bool locked = std::any_of(logs.begin(), logs.end(), [](LogFile* log) { return log->is_locked(); });
    listing.unlock();
    return !locked;
  }

  void run() {
    RecursionGuard recursion_guard;
    id_ = syscall(SYS_gettid);
    while (!stopping_) {
      if (unsigned asked = endings_asked_; asked != endings_written_) {
        std::lock_guard guard(writing);
        for (LogFile* log : logs) log->checkpoint(ending_);
        endings_written_ = asked;
        continue;
      }
      if (first_thread_ended_ && is_last_thread()) {
        std::lock_guard guard(writing);
        for (LogFile* log : logs) log->checkpoint({Ending::kExit});
        running_ = false;
        return;
      }
      if (hurried_.exchange(false)) due_ = std::min(due_, earliest_);
      int64_t time = nanoseconds(CLOCK_MONOTONIC);
      if (time < due_ && !has_closed_log()) {
        sleep_until(std::min(due_, time + kLookInterval));
        continue;
      }
      std::lock_guard guard(writing);
      for (LogFile* log : logs) {
        if (log->error()) continue;
        log->checkpoint();
        if (log->error() && LogFile::on_error) LogFile::on_error();
      }
      // However large the totals or slow the disk, checkpoints take a small part of the time.
      int64_t end = nanoseconds(CLOCK_MONOTONIC), rest = 20 * (end - time);
      due_ = end + std::max(kInterval, std::min(rest, 10 * kInterval));
      earliest_ = end + std::max(kShortestInterval, rest);
    }
  }

  bool has_closed_log() {
    std::lock_guard guard(writing);
    return std::any_of(logs.begin(), logs.end(),
                       [](LogFile* log) { return !log->error() && log->is_closed(); });
  }

  void sleep_until(int64_t time) {
    timespec deadline{time / 1'000'000'000, time % 1'000'000'000};
    sem_clockwait(&wakes_, CLOCK_MONOTONIC, &deadline);
  }

  sem_t wakes_;
  const pid_t process_ = getpid();
  pthread_t thread_{};
  std::atomic<long> id_{0};
  int forks_ = 0;
  std::atomic<bool> running_{false}, stopping_{false}, hurried_{false}, first_thread_ended_{false};
  std::atomic<Ending> ending_{Ending{}};
  std::atomic<unsigned> endings_asked_{0}, endings_written_{0};
  int64_t due_ = nanoseconds(CLOCK_MONOTONIC) + kInterval, earliest_ = 0;
};

// Never destroyed: it may still be running when the process exits.
CheckpointThread* checkpoints = new CheckpointThread;

// A child forked from a thread never calls exit: it ends with its last thread, which must not be ours.
void watch_first_thread() {
  static pthread_key_t key;
  static bool has_key = pthread_key_create(&key, [](void*) { checkpoints->note_end_of_first_thread(); }) == 0;
  RecursionGuard recursion_guard;
  if (has_key && syscall(SYS_gettid) == getpid()) pthread_setspecific(key, &key);
}

// While it lives, a signal that would end the process waits.
class Changing {
 public:
  Changing() { ++checkpoints->changing; }
  ~Changing() { --checkpoints->changing; }

 private:
  SignalsBlocked blocked_;
};

}  // namespace

void (*LogFile::on_error)() = nullptr;

LogFile::LogFile(Recording& recording, std::string_view path)
    : recording_(recording),
      path_(path),
      open_mark_(path_ + ".open"),
      closed_mark_(path_.substr(0, path_.rfind('/') + 1) + "closed") {
  Changing changing;
  ++checkpoints->unfinished;
  AllocationTracker::on_alarm = [] { checkpoints->hurry(); };
  watch_first_thread();
  mark_open(true);
  checkpoint();
  {
    std::scoped_lock guard(checkpoints->writing, checkpoints->listing);
    checkpoints->logs.push_back(this);
  }
  checkpoints->start();
}

LogFile::~LogFile() {
  unregister();
  --checkpoints->unfinished;
}

void LogFile::unregister() {
  std::vector<LogFile*>& logs = checkpoints->logs;
  {
    std::scoped_lock guard(checkpoints->writing, checkpoints->listing);
    logs.erase(std::remove(logs.begin(), logs.end(), this), logs.end());
  }
  if (logs.empty()) checkpoints->stop();
}

bool LogFile::is_locked() {
  if (!recording_.structure.try_lock()) return true;
  recording_.structure.unlock();
  return scopes_move.is_held() || recording_.native_calls().is_locked() ||
         (recording_.tracker && recording_.tracker->is_locked());
}

bool LogFile::is_closed() const { return access(closed_mark_.c_str(), F_OK) == 0; }

void LogFile::checkpoint() {
  if (error_) return;
  if (is_closed()) {
    checkpoint({Ending::kOutlived});
    error_ = ECANCELED;
    return;
  }
  write();
  if (AllocationTracker* tracker = recording_.tracker) {
    int64_t peak = tracker->counters(kCpu).peak;
    tracker->alarm_level = peak + std::max(kSharpGrowth, peak / 8);
  }
}

void LogFile::checkpoint(Ending ending) {
  if (error_) return;
  const char* kinds[] = {"", "exit", "exec", "signal", "outlived"};
  char fact[48];
  snprintf(fact, sizeof fact, R"(["%s", %d])", kinds[ending.kind], ending.number);
  recording_.set_fact("ending", fact);
  write();
  mark_open(ending.kind == Ending::kNone);
}

void LogFile::finish() {
  Changing changing;
  unregister();
  if (error_ == ECANCELED) return;
  bool failed_before = error_;
  error_ = 0;  // there may be room again
  failed_before || obsolete_ + last_totals_ > size_ / 20 ? rewrite() : append();
  mark_open(false);
}

void LogFile::mark_open(bool open) {
  open ? FileSink(open_mark_, O_CREAT).close() : unlink(open_mark_.c_str());
}

void LogFile::write() {
  bool mostly_obsolete = obsolete_ > kObsoleteKept && obsolete_ > size_ / 2;
  size_ == 0 || mostly_obsolete ? rewrite() : append();
}

void LogFile::append() {
  FileSink sink(path_, O_APPEND);
  obsolete_ += last_totals_;
  last_totals_ = write_checkpoint(recording_, cursor_, sink);
  size_ += sink.written;
  error_ = sink.close();
}

void LogFile::rewrite() {
  Text aside = path_ + ".new";
  FileSink sink(aside, O_CREAT | O_TRUNC);
  cursor_ = {};
  last_totals_ = write_checkpoint(recording_, cursor_, sink);
  size_ = sink.written;
  obsolete_ = 0;
  error_ = sink.close();
  if (!error_ && rename(aside.c_str(), path_.c_str()) != 0) error_ = errno;
  if (error_) unlink(aside.c_str());
}

bool LogFile::write_ending(Ending ending) { return checkpoints->write_ending(ending); }
void LogFile::checkpoint_soon() { checkpoints->hurry(); }
void LogFile::pause_for_fork() { checkpoints->pause(); }
void LogFile::resume_after_fork() { checkpoints->resume(); }

void LogFile::forget_all_after_fork() {
  new (checkpoints) CheckpointThread;
  log_writes = 0;
}

}  // namespace proflens

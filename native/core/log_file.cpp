#include "core/log_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <new>

namespace proflens {
namespace {

constexpr int64_t kInterval = 1'000'000'000;
constexpr int64_t kShortestInterval = 20'000'000;
constexpr int64_t kSharpGrowth = 256 << 20;

// The file is open only for a moment: a program may close or reuse any descriptor that it did not open.
class FileSink : public Sink {
 public:
  FileSink(const Text& path, int flags) : file_(open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666)) {
    if (file_ < 0) error_ = errno;
  }

  void write(std::string_view bytes) override {
    while (!error_ && !bytes.empty()) {
      ssize_t count = ::write(file_, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) error_ = errno;
      if (count <= 0) continue;
      bytes.remove_prefix(count);
      bytes_logged += count;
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

class CheckpointThread {
 public:
  CheckpointThread() { sem_init(&wake_, 0, 0); }

  void start() {
    if (running_ || forks_ > 0 || logs.empty()) return;
    stopping_ = false;
    Unseen unseen;
    // The new thread inherits the mask, so that it never takes one of the program's signals.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    auto entry = [](void* self) -> void* { return static_cast<CheckpointThread*>(self)->run(), nullptr; };
    running_ = pthread_create(&thread_, nullptr, entry, this) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void stop() {
    if (!running_) return;
    Unseen unseen;
    stopping_ = true;
    wake();
    pthread_join(thread_, nullptr);
    running_ = false;
    // The kernel counts a thread for a moment after the join.
    for (int i = 0; i < 10'000 && syscall(SYS_tgkill, getpid(), id_, 0) == 0; ++i) sched_yield();
  }

  void pause() { ++forks_, stop(); }
  void resume() { forks_ -= forks_ > 0, start(); }
  void wake() { sem_post(&wake_); }

  std::mutex writing;  // also guards `logs`
  std::vector<LogFile*> logs;

 private:
  void run() {
    Unseen unseen;
    id_ = syscall(SYS_gettid);
    pthread_setname_np(pthread_self(), "proflens");
    while (!stopping_) {
      int64_t time = nanoseconds(CLOCK_MONOTONIC);
      if (time < due_) {
        if (sleep_for(due_ - time) && !stopping_) due_ = std::min(due_, earliest_);
        continue;
      }
      std::lock_guard guard(writing);
      for (LogFile* log : logs) log->checkpoint();
      // However large the totals or slow the disk, checkpoints take a small part of the time.
      int64_t end = nanoseconds(CLOCK_MONOTONIC), rest = 20 * (end - time);
      due_ = end + std::max(kInterval, std::min(rest, 10 * kInterval));
      earliest_ = end + std::max(kShortestInterval, rest);
    }
  }

  bool sleep_for(int64_t duration) {  // true if woken
    int64_t until = nanoseconds(CLOCK_REALTIME) + duration;
    timespec deadline{until / 1'000'000'000, until % 1'000'000'000};
    return sem_timedwait(&wake_, &deadline) == 0;
  }

  pthread_t thread_{};
  long id_ = 0;
  sem_t wake_;
  bool running_ = false;
  int forks_ = 0;
  std::atomic<bool> stopping_{false};
  int64_t due_ = nanoseconds(CLOCK_MONOTONIC) + kInterval, earliest_ = 0;
};

// Never destroyed: it may still be running when the process exits.
CheckpointThread* checkpoints = new CheckpointThread;

}  // namespace

LogFile::LogFile(Recording& recording, std::string_view path) : recording_(recording), path_(path) {
  Ledger::on_alarm = [] { checkpoints->wake(); };
  checkpoint();
  {
    std::lock_guard guard(checkpoints->writing);
    checkpoints->logs.push_back(this);
  }
  checkpoints->start();
}

LogFile::~LogFile() { unregister(); }

void LogFile::unregister() {
  std::vector<LogFile*>& logs = checkpoints->logs;
  {
    std::lock_guard guard(checkpoints->writing);
    logs.erase(std::remove(logs.begin(), logs.end(), this), logs.end());
  }
  if (logs.empty()) checkpoints->stop();
}

void LogFile::checkpoint() {
  if (error_) return;
  bool mostly_obsolete = obsolete_ > (1 << 20) && obsolete_ > size_ / 2;
  size_ == 0 || mostly_obsolete ? rewrite() : append();
  if (Ledger* ledger = recording_.ledger) {
    int64_t peak = ledger->gauge(kCpu).peak;
    ledger->alarm_level = peak + std::max(kSharpGrowth, peak / 8);
  }
}

void LogFile::finish() {
  unregister();
  bool failed_before = error_;
  error_ = 0;  // there may be room again
  failed_before || obsolete_ + last_totals_ > size_ / 20 ? rewrite() : append();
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

void LogFile::pause_for_fork() { checkpoints->pause(); }
void LogFile::resume_after_fork() { checkpoints->resume(); }
void LogFile::forget_all_after_fork() { new (checkpoints) CheckpointThread; }

}  // namespace proflens

// The thread that adds a checkpoint to each log about once a second, and at the end of the process.
#pragma once

#include <mutex>
#include <vector>

#include "log/log_file.h"
#include "platform/own_thread.h"
#include "platform/wakeup.h"

namespace proflens {

class LogThread {
 public:
  // One of the program's threads is opening or finishing a log. A signal that would end the process waits.
  class Change {
   public:
    Change();
    ~Change();

   private:
    SignalsBlocked blocked_;
  };

  LogThread();

  // An ending waits for a log from before its first checkpoint until after its last.
  void expect_log() { ++unfinished_; }
  void forget_log() { --unfinished_; }
  void add(LogFile* log);
  void remove(LogFile* log);

  // `on_change` is called once, on this thread, when the file has come or gone.
  struct WatchedFile {
    Text path;
    bool exists;
    void (*on_change)();
  };
  void watch_file(WatchedFile file);

  void hurry() { hurried_ = true, wake(); }

  // Has every log brought up to date, and waits for it. False if that cannot be done now, as when the
  // interrupted code holds a lock that a checkpoint needs. These two are safe in a signal handler and in a
  // vfork child.
  bool write_ending(Ending ending);
  bool logs_stay_locked();

  // The thread ends, and starts again. Pauses nest.
  void pause() { ++pauses_, stop(); }
  void resume() { pauses_ -= pauses_ > 0, start(); }
  void forget_all_after_fork();

 private:
  void start();
  void stop();
  void wake() { wakeup_.wake(); }  // safe in a signal handler
  void watch_first_thread();
  bool is_locked();
  void run();
  void checkpoint_or_sleep();

  const pid_t process_;
  OwnThread thread_;
  Wakeup wakeup_;
  std::mutex writing_;  // also guards `logs_`
  SpinLock listing_;    // also held to change `logs_`, for readers that cannot wait for the disk
  std::vector<LogFile*> logs_;
  WatchedFile watched_{};  // guarded by `writing_`
  int pauses_ = 0;
  std::atomic<int> unfinished_{0}, changes_{0};
  std::atomic<bool> running_{false}, stopping_{false}, hurried_{false}, first_thread_ended_{false};
  std::atomic<Ending> ending_{Ending{}};
  std::atomic<unsigned> endings_asked_{0}, endings_written_{0};
  int64_t due_, earliest_ = 0;
};

extern LogThread& log_thread;

}  // namespace proflens

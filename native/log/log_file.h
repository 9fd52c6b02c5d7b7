// A recording's log on disk, and the thread that adds a checkpoint to it about once a second.
//
// `<log>.open` exists until the log has its last checkpoint. src/proflens/jobs/child_shutdown.py ends the
// logs of living processes: it puts a file `closed` beside them, which the thread looks for.
#pragma once

#include "log/log_format.h"

namespace proflens {

constexpr char kLogThreadName[] = "proflens-log";

struct Ending {
  enum Kind : uint8_t { kNone, kExit, kExec, kSignal, kOutlived } kind = kNone;
  uint8_t number = 0;  // the exit status, or the signal
};

class LogFile {
 public:
  LogFile(Recording& recording, std::string_view path);  // writes the first checkpoint
  ~LogFile();

  void checkpoint();
  void checkpoint(Ending ending);
  void finish();  // the last checkpoint, with no obsolete ones before it
  // The errno that ended the logging, or 0; ECANCELED once the job is over. What was written stays readable.
  int error() const { return error_; }
  static void (*on_error)();  // called on the checkpoint thread

  // Has every log brought up to date, and waits for it. Safe in a signal handler and in a vfork child.
  // False if that cannot be done now, as when the interrupted code holds a lock that a checkpoint needs.
  static bool write_ending(Ending ending);

  static void checkpoint_soon();

  // CPython warns when a process with a second thread forks, so ours ends first and starts again after.
  static void pause_for_fork();
  static void resume_after_fork();
  static void forget_all_after_fork();

  bool is_locked();
  bool is_closed() const;

 private:
  void unregister();
  void write();
  void rewrite();
  void append();
  void mark_open(bool open);

  Recording& recording_;
  const Text path_, open_mark_, closed_mark_;
  LogCursor cursor_;
  size_t size_ = 0, obsolete_ = 0, last_totals_ = 0;
  Shared<int> error_;
};

}  // namespace proflens

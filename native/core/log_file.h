// A recording's log on disk, and the thread that adds a checkpoint to it about once a second.
#pragma once

#include "core/log_format.h"

namespace proflens {

class LogFile {
 public:
  LogFile(Recording& recording, std::string_view path);  // writes the first checkpoint
  ~LogFile();

  void checkpoint();
  void finish();  // the last checkpoint, with no obsolete ones before it
  // The errno of the failure that ended the logging, or 0. What was written before it stays readable.
  int error() const { return error_; }

  // CPython warns when a process with a second thread forks, so ours ends first and starts again after.
  static void pause_for_fork();
  static void resume_after_fork();
  static void forget_all_after_fork();

 private:
  void unregister();
  void rewrite();
  void append();

  Recording& recording_;
  const Text path_;
  LogCursor cursor_;
  size_t size_ = 0, obsolete_ = 0, last_totals_ = 0;
  Shared<int> error_;
};

}  // namespace proflens

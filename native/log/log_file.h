// A recording's log on disk. src/proflens/jobs/directory.py describes the folders that it lies in.
#pragma once

#include <vector>

#include "log/log_format.h"

namespace proflens {

struct Ending {
  // kShutdown is a signal that the program handled, and then raised again.
  enum Kind : uint8_t { kNone, kExit, kExec, kSignal, kShutdown, kOutlived } kind = kNone;
  uint8_t number = 0;  // the exit status, or the signal
};

class LogFile {
 public:
  struct Options {
    std::vector<Text> folders;  // a log that cannot be written in one moves on to the next
    Text name;
    bool periodic;    // or else it is written only if the process ends during the recording
    Text last_words;  // for stderr, at such an end
  };

  LogFile(Recording& recording, Options options);  // a periodic one has its first checkpoint on return
  ~LogFile();

  void checkpoint();
  void checkpoint(Ending ending);
  void finish();  // the last checkpoint, with no obsolete ones before it
  void say_last_words() const;

  // The errno of the latest checkpoint, or 0. The next one tries again, unless this is ECANCELED: the job
  // is over. What was written stays readable.
  int error() const { return error_; }
  bool wants_checkpoints() const;
  bool job_is_over() const;
  bool is_locked();  // something holds a lock that a checkpoint needs

  static void (*on_job_over)();  // called on the log thread

 private:
  Text path_in(size_t folder) const { return options_.folders[folder] + "/" + options_.name; }
  Text spare_path() const { return path_in(options_.folders.size() - 1) + ".spare"; }
  void link_spare();
  void copy_to_spare();
  void write(bool compact);
  bool keeps_texts_apart() const { return options_.folders.size() > 1; }
  void write_new_texts();
  int append();
  int rewrite_in(size_t folder);
  void mark_open(bool open);

  Recording& recording_;
  const Options options_;
  size_t folder_ = 0;
  LogCursor cursor_, texts_cursor_;
  size_t size_ = 0, obsolete_ = 0, last_totals_ = 0;
  bool is_marked_open_ = false, is_linked_ = false;
  Shared<int> error_;
};

}  // namespace proflens

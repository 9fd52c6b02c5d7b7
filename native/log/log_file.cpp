#include "log/log_file.h"

#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "log/log_relay.h"
#include "log/log_thread.h"
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

constexpr int64_t kSharpGrowth = 256 << 20;
constexpr size_t kObsoleteKept = 64 << 10;
constexpr size_t kLargestCopied = 16 << 20;  // the temporary folder may be in RAM

// The program needs that folder too.
bool has_plenty_of_room(const Text& folder, size_t size) {
  struct statfs system;
  if (statfs(folder.c_str(), &system) != 0) return false;
  uint64_t left_free = std::min<uint64_t>(system.f_blocks * system.f_bsize / 10 * 9, 4ull << 30);
  return system.f_bavail * system.f_bsize >= left_free + size;
}

// The file is open only for a moment: a program may close or reuse any descriptor that it did not open.
class FileSink : public Sink {
 public:
  FileSink(const Text& path, int flags)
      : file_(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | flags, 0666)) {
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
    if (error_ == EFBIG) discard_file_size_signal();
    return error_;
  }

  bool is_open() const { return file_ >= 0; }
  size_t written = 0;

 private:
  // The kernel has sent it to this thread, which blocks it for now. Later it would kill the program.
  static void discard_file_size_signal() {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    timespec at_once{};
    sigtimedwait(&signals, nullptr, &at_once);
  }

  int file_;
  int error_ = 0;
};

}  // namespace

void (*LogFile::on_job_over)() = nullptr;

LogFile::LogFile(Recording& recording, Options options)
    : recording_(recording), options_(std::move(options)) {
  LogThread::Change change;
  log_thread.expect_log();
  if (options_.periodic) mark_open(true), checkpoint();
  log_thread.add(this);
}

LogFile::~LogFile() {
  log_thread.remove(this);
  log_thread.forget_log();
}

bool LogFile::is_locked() { return recording_.is_locked(); }

bool LogFile::wants_checkpoints() const { return options_.periodic && error_ != ECANCELED; }

bool LogFile::job_is_over() const {
  // From the last, which is on a local disk.
  return std::none_of(options_.folders.rbegin(), options_.folders.rend(),
                      [](const Text& folder) { return access((folder + "/manifest").c_str(), F_OK) == 0; });
}

void LogFile::checkpoint() {
  if (job_is_over()) {
    checkpoint({Ending::kOutlived});
    error_ = ECANCELED;
    return;
  }
  write(false);
  mark_open(true);
  if (AllocationTracker* tracker = recording_.tracker) {
    int64_t peak = tracker->counters(kCpu).peak;
    tracker->alarm_level = peak + std::max(kSharpGrowth, peak / 8);
  }
}

void LogFile::checkpoint(Ending ending) {
  if (error_ == ECANCELED) return;
  const char* kinds[] = {"", "exit", "exec", "signal", "shutdown", "outlived"};
  char fact[48];
  snprintf(fact, sizeof fact, R"(["%s", %d])", kinds[ending.kind], ending.number);
  recording_.set_metadata("ending", fact);
  write(false);
  mark_open(ending.kind == Ending::kNone);
  if (!is_linked_) unlink(spare_path().c_str());  // from before an exec that failed
  if (ending.kind != Ending::kNone) copy_to_spare();
}

void LogFile::finish() {
  LogThread::Change change;
  log_thread.remove(this);
  if (!wants_checkpoints()) return;
  write(obsolete_ + last_totals_ > size_ / 20);
  OwnThread with_descriptors;
  auto again = [](void* self) { static_cast<LogFile*>(self)->write(true); };
  if (error_ == EMFILE && with_descriptors.start("proflens-log", again, this)) with_descriptors.join();
  mark_open(false);
  copy_to_spare();
}

// A program may empty its output folder after this process has ended, so the log has a second name in the
// temporary folder. Across file systems it gets a copy there as it ends.
void LogFile::link_spare() {
  unlink(spare_path().c_str());
  is_linked_ = link(path_in(folder_).c_str(), spare_path().c_str()) == 0;
}

void LogFile::copy_to_spare() {
  if (is_linked_ || error_ || folder_ + 1 == options_.folders.size() || size_ > kLargestCopied) return;
  if (!has_plenty_of_room(options_.folders.back(), size_)) return;
  FileSink sink(spare_path(), O_CREAT | O_TRUNC);
  LogCursor from_start;
  if (sink.is_open()) write_checkpoint(recording_, from_start, sink, false);
  if (sink.close() != 0) unlink(spare_path().c_str());
}

void LogFile::say_last_words() const {
  if (error_ || options_.last_words.empty()) return;
  [[maybe_unused]] ssize_t written =
      ::write(STDERR_FILENO, options_.last_words.data(), options_.last_words.size());
}

void LogFile::mark_open(bool open) {
  if (open == is_marked_open_) return;
  Text mark = path_in(folder_) + ".open";
  is_marked_open_ = open ? FileSink(mark, O_CREAT).close() == 0 : (unlink(mark.c_str()), false);
}

// A failure may leave a part of a checkpoint at the end of the file, so a whole new log comes next.
void LogFile::write(bool compact) {
  if (keeps_texts_apart()) write_new_texts();
  bool mostly_obsolete = obsolete_ > kObsoleteKept && obsolete_ > size_ / 2;
  if (size_ && !error_ && !compact && !mostly_obsolete && append() == 0) return;
  int error = rewrite_in(folder_);
  if (!error && folder_ + 1 < options_.folders.size()) link_spare();
  for (size_t next = folder_ + 1; error && next < options_.folders.size(); ++next) {
    if (rewrite_in(next) != 0) continue;
    mark_open(false);
    folder_ = next, error = 0;
  }
  if (error == EFBIG && relay_log(recording_, options_.folders.back(), options_.name)) {
    if (folder_ + 1 < options_.folders.size()) mark_open(false);
    folder_ = options_.folders.size() - 1, size_ = 0, error = 0;
  }
  error_ = error;
}

// Source files can hold passwords, so they stay in the last folder, which is private and temporary.
void LogFile::write_new_texts() {
  if (texts_cursor_.rows["texts"] == recording_.sources.size()) return;
  Text path = options_.folders.back() + "/" + options_.name + ".texts";
  FileSink sink(path, O_CREAT | (texts_cursor_.has_header ? O_APPEND : O_TRUNC));
  write_texts(recording_, texts_cursor_, sink);
  if (sink.close() != 0) texts_cursor_ = {};
}

int LogFile::append() {
  FileSink sink(path_in(folder_), O_APPEND);
  obsolete_ += last_totals_;
  last_totals_ = write_checkpoint(recording_, cursor_, sink, !keeps_texts_apart());
  size_ += sink.written;
  return sink.close();
}

int LogFile::rewrite_in(size_t folder) {
  Text path = path_in(folder), aside = path + ".new";
  FileSink sink(aside, O_CREAT | O_TRUNC);
  if (!sink.is_open()) return sink.close();
  cursor_ = {};
  last_totals_ = write_checkpoint(recording_, cursor_, sink, !keeps_texts_apart());
  size_ = sink.written;
  obsolete_ = 0;
  int error = sink.close();
  if (!error && rename(aside.c_str(), path.c_str()) != 0) error = errno;
  if (error) unlink(aside.c_str());
  return error;
}

}  // namespace proflens

#include "platform/resident_size.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "platform/own_thread.h"

namespace proflens {
namespace {

constexpr int64_t kNotable = 256 << 10;
constexpr int64_t kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC

int64_t page_size() {
  static const int64_t size = sysconf(_SC_PAGESIZE);
  return size;
}

// Raw system calls: the sampler's descriptors are private, which would confuse a sanitizer.
long open_about(pid_t process, const char* name) {
  char path[80];
  // Once the first thread has ended, /proc/self has no memory.
  process ? snprintf(path, sizeof path, "/proc/%d/%s", process, name)
          : snprintf(path, sizeof path, "/proc/thread-self/%s", name);
  return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

template <size_t kSize>
bool read_from(long file, char (&text)[kSize]) {
  long size = syscall(SYS_pread64, file, text, kSize - 1, 0);
  return size > 0 && (text[size] = '\0', true);
}

template <size_t kSize>
bool read_and_close(long file, char (&text)[kSize]) {
  bool done = file >= 0 && read_from(file, text);
  if (file >= 0) syscall(SYS_close, file);
  return done;
}

// Opening costs more than reading, so a thread whose descriptors the program cannot see keeps this one.
bool read_statm(pid_t process, char (&text)[128]) {
  static PROFLENS_THREAD_LOCAL long kept_plus_one;
  if (process || !has_own_descriptors()) return read_and_close(open_about(process, "statm"), text);
  if (!kept_plus_one) kept_plus_one = open_about(0, "statm") + 1;
  return kept_plus_one && read_from(kept_plus_one - 1, text);
}

// From a line such as "RssShmem:  12 kB".
std::optional<int64_t> size_after(const char* text, const char* key) {
  const char* found = strstr(text, key);
  return found ? std::optional<int64_t>(strtoll(found + strlen(key), nullptr, 10) << 10) : std::nullopt;
}

// Fields are numbered as in proc(5). The second is a name, which may hold anything. A `thread` of 0 gives the
// sums of all.
std::optional<int64_t> field_of_stat(pid_t process, int thread, int field) {
  char text[512];
  int length =
      process ? snprintf(text, sizeof text, "/proc/%d", process) : snprintf(text, sizeof text, "/proc/self");
  snprintf(text + length, sizeof text - length, thread ? "/task/%d/stat" : "/stat", thread);
  if (!read_and_close(syscall(SYS_openat, AT_FDCWD, text, O_RDONLY | O_CLOEXEC), text)) return {};
  const char* at = strrchr(text, ')');
  for (int passed = 2; at && passed < field; ++passed) at = strchr(at + 1, ' ');
  return at ? std::optional<int64_t>(strtoll(at, nullptr, 10)) : std::nullopt;
}

}  // namespace

// statm is quick, but lumps shared memory with files. status parts them, and is read when that sum has moved.
std::optional<ResidentSize> ResidentReader::read() {
  char statm[128], *rest;
  if (!read_statm(process_, statm) || !strtoll(statm, &rest, 10)) return {};
  int64_t resident = strtoll(rest, &rest, 10) * page_size(), files = strtoll(rest, &rest, 10) * page_size();
  ResidentSize size = last_.value_or(ResidentSize());
  bool has_fallen = resident - files < size.anonymous - 16 * kNotable;
  size.anonymous = resident - files;
  if (!last_ || has_fallen || std::abs(files - files_at_last_status_) >= kNotable) {
    if (char status[4096]; read_and_close(open_about(process_, "status"), status)) {
      size.shared = size_after(status, "\nRssShmem:").value_or(0);
      size.high_water = size_after(status, "\nVmHWM:").value_or(0);
      files_at_last_status_ = files;
    }
  }
  size.mapped = std::max<int64_t>(files - size.shared, 0);
  return last_ = size;
}

// Shared_Dirty also has the shared memory that another process maps. That is at most twice what the division
// takes off, and just that much where two processes share it.
std::optional<Sharing> sharing_of(pid_t process, int64_t shared) {
  char text[2048];
  if (!read_and_close(open_about(process, "smaps_rollup"), text)) return {};
  std::optional<int64_t> in_common = size_after(text, "\nShared_Dirty:");
  if (!in_common) return {};
  int64_t divided = std::min(size_after(text, "\nPss_Shmem:").value_or(shared), shared);
  int64_t inherited = *in_common - std::min(shared, 2 * (shared - divided));
  return Sharing{std::max<int64_t>(inherited, 0), shared ? double(divided) / shared : 1};
}

bool is_forked(pid_t process) { return field_of_stat(process, 0, 9).value_or(0) & kForkedWithoutExec; }

std::optional<int64_t> page_faults_of(pid_t process) {
  if (rusage usage; !process && getrusage(RUSAGE_SELF, &usage) == 0) return usage.ru_minflt;
  return field_of_stat(process, 0, 10);
}

std::optional<int64_t> page_faults_of(pid_t process, int thread) {
  return field_of_stat(process, thread, 10);
}

int64_t resident_part(uintptr_t address, int64_t size, int64_t& gap) {
  const int64_t page = page_size();
  uintptr_t first = address & -page;
  int64_t pages = (address + size - first + page - 1) / page, present = 0;
  unsigned char flags[4096];
  gap = size;
  for (int64_t done = 0; done < pages; done += sizeof flags) {
    int64_t count = std::min<int64_t>(pages - done, sizeof flags);
    if (syscall(SYS_mincore, first + done * page, count * page, flags) != 0) return gap = size;
    int found = 0;
    for (int64_t i = 0; i < count; ++i) found += flags[i] & 1;
    present += found;
    if (found == count || gap != size) continue;
    int64_t absent = std::find_if(flags, flags + count, [](int flag) { return !(flag & 1); }) - flags;
    gap = std::max<int64_t>(first + (done + absent) * page - address, 0);
  }
  return std::min(present * page, size);
}

}  // namespace proflens

#include "platform/other_process.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

namespace proflens {
namespace {

// The last of the ids that the kernel lists for it, one for each namespace. 0 once it has ended.
int own_id_of(pid_t process, int thread) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task/%d/status", process, thread);
  Text status;
  if (!read_file(path, status)) return 0;
  size_t line = status.find("\nNSpid:");
  return line == Text::npos ? thread : atoi(&status[status.rfind('\t', status.find('\n', line + 1))]);
}

}  // namespace

OtherProcess::OtherProcess(pid_t pid, uintptr_t random_bytes)
    : pid(pid),
      memory(pid),
      random_bytes_(random_bytes),
      mark_(memory.word(random_bytes)),
      is_in_namespace_(own_id_of(pid, pid) != pid) {}

bool OtherProcess::runs_same_program() const { return mark_ && memory.word(random_bytes_) == mark_; }

int OtherProcess::system_id_of(int own_id) const {
  if (!is_in_namespace_ || !own_id) return own_id;
  if (int* known = system_ids_.find(own_id)) return *known;
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/task", pid);
  DIR* folder = opendir(path);
  if (!folder) return 0;
  FlatMap<int> own_ids;  // so that only new threads are asked
  system_ids_.each([&](uint64_t inside, int outside) { outside ? own_ids[outside] = inside : 0; });
  system_ids_ = {};
  while (const dirent* entry = readdir(folder)) {
    int thread = atoi(entry->d_name);
    if (!thread) continue;
    int* known = own_ids.find(thread);
    if (int inside = known ? *known : own_id_of(pid, thread)) system_ids_[inside] = thread;
  }
  closedir(folder);
  return system_ids_[own_id];
}

int count_threads_of(pid_t process) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/task", process);
  struct stat folder;  // it has a link for each thread, and two of its own
  return stat(path, &folder) == 0 ? int(folder.st_nlink) - 2 : 0;
}

bool read_file_under(const Text& root, const Text& path, Text& contents) {
  constexpr long kOpenAt2 = 437;  // from Linux 5.6; older headers lack these names
  constexpr uint64_t kResolveInRoot = 0x10;
  uint64_t how[] = {O_PATH | O_CLOEXEC, 0, kResolveInRoot};
  int folder = open(root.c_str(), O_PATH | O_CLOEXEC);
  if (folder < 0) return false;
  int file = syscall(kOpenAt2, folder, path.c_str(), how, sizeof how);
  if (file < 0 && errno == ENOSYS) file = openat(folder, ("." + path).c_str(), O_PATH | O_CLOEXEC);
  close(folder);
  if (file < 0) return false;
  char name[48];
  snprintf(name, sizeof name, "/proc/thread-self/fd/%d", file);
  struct stat status;
  bool found = fstat(file, &status) == 0 && S_ISREG(status.st_mode) && read_file(name, contents);
  close(file);
  return found;
}

}  // namespace proflens

#include "hooks/children.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <climits>
#include <cstring>
#include <iterator>
#include <utility>

#include "platform/patcher.h"
#include "support/own_heap.h"

namespace proflens {
namespace {

using Spawn = decltype(posix_spawn);

struct {
  pid_t (*waitpid)(pid_t, int*, int);
  Spawn *spawn = posix_spawn, *spawnp = posix_spawnp;  // glibc also has an older version of each
} real;

class Marks {
 public:
  void set_prefixes(std::string_view prefixes) {
    if (prefixes.size() < sizeof prefixes_) prefixes_[prefixes.copy(prefixes_, prefixes.size())] = '\0';
  }

  void leave(pid_t child, const char* suffix) const {
    int saved_errno = errno;
    for (const char* prefix = prefixes_; *prefix; prefix += strlen(prefix) + 1) {
      char path[PATH_MAX];
      char* end = stpcpy(path, prefix);
      strcpy(std::to_chars(end, end + 16, child).ptr, suffix);
      if (int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666); file >= 0) close(file);
    }
    errno = saved_errno;
  }

 private:
  char prefixes_[PATH_MAX - 32];
} killed, hidden;

bool is_python(const char* path) {
  const char* slash = strrchr(path, '/');
  std::string_view name = slash ? slash + 1 : path;
  return starts_with(name, "python") && name.find_first_not_of("0123456789.", 6) == name.npos;
}

// By -I, -E or -S, among the short options before the program's name.
bool ignores_python_path(char* const* arguments) {
  for (char* const* word = arguments + 1; *word && (*word)[0] == '-' && (*word)[1] != '-'; ++word) {
    size_t value = strcspn(*word, "cmWX");  // the rest of the word, or else the next, belongs to these
    if (strcspn(*word, "IES") < value) return true;
    char option = (*word)[value];
    if (option == 'c' || option == 'm' || (option && !(*word)[value + 1] && !*++word)) break;
  }
  return false;
}

bool leads_to_job(char* const* environment) {
  bool has_manifest = false, has_bootstrap = false;
  for (char* const* entry = environment; entry && *entry; ++entry) {
    has_manifest |= starts_with(*entry, "PROFLENS_MANIFEST=");
    has_bootstrap |= starts_with(*entry, "PYTHONPATH=") && strstr(*entry, "/jobs/bootstrap");
  }
  return has_manifest && has_bootstrap;
}

template <Spawn* decltype(real)::* kSpawn>
int on_spawn(pid_t* child, const char* path, const posix_spawn_file_actions_t* actions,
             const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment) {
  int error = (real.*kSpawn)(child, path, actions, attributes, arguments, environment);
  if (!error && child) note_start(*child, path, arguments, environment);
  return error;
}

pid_t on_waitpid(pid_t wanted, int* status, int options) {
  pid_t child = real.waitpid(wanted, status, options);
  bool was_killed = child > 0 && status && WIFSIGNALED(*status) && WTERMSIG(*status) == SIGKILL;
  if (was_killed) killed.leave(child, ".-9.ended");
  return child;
}

Patch patches[] = {
    make_patch("waitpid", on_waitpid, real.waitpid),
    make_patch<Spawn>("posix_spawn", on_spawn<&decltype(real)::spawn>, real.spawn),
    make_patch<Spawn>("posix_spawnp", on_spawn<&decltype(real)::spawnp>, real.spawnp),
};

}  // namespace

void watch_children(std::string_view kills, std::string_view starts) {
  static bool is_hooked = false;
  killed.set_prefixes(kills);
  hidden.set_prefixes(starts);
  if (!std::exchange(is_hooked, true)) add_patches(patches, std::size(patches));
}

void note_start(pid_t child, const char* path, char* const* arguments, char* const* environment) {
  if (!is_python(path) || !arguments || !*arguments) return;
  if (ignores_python_path(arguments) || !leads_to_job(environment)) hidden.leave(child, ".hidden");
}

}  // namespace proflens

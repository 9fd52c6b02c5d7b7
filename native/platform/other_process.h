// Another process, as this one's /proc and system calls show it.
#pragma once

#include "platform/process_memory.h"
#include "support/flat_map.h"
#include "support/own_heap.h"

namespace proflens {

class OtherProcess {
 public:
  // `random_bytes` is the address of those that the kernel gives each new program (AT_RANDOM).
  OtherProcess(pid_t pid, uintptr_t random_bytes);

  bool runs_same_program() const;  // false after an exit or an exec
  // Our number for a thread that knows itself by this one, in its own pid namespace. 0 if there is none.
  int system_id_of(int own_id) const;

  const pid_t pid;
  const ProcessMemory memory;

 private:
  const uintptr_t random_bytes_, mark_;
  const bool is_in_namespace_;
  mutable FlatMap<int> system_ids_;
};

int count_threads_of(pid_t process);  // 0 once it has gone

// A regular file, as a process whose root folder is `root` sees it: its links cannot lead out of there.
bool read_file_under(const Text& root, const Text& path, Text& contents);

}  // namespace proflens

#include "platform/process_memory.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "profile/threads.h"

namespace proflens {

// Sandboxes that refuse the system call often still allow the file, which is slower.
ProcessMemory::ProcessMemory(pid_t process)
    : process_(process == getpid() ? 0 : process), way_(Way::kSystemCall) {
  snprintf(path_, sizeof path_, process_ ? "/proc/%d/mem" : "/proc/thread-self/mem", process);
  char byte;
  if (read(uintptr_t(&byte), byte) || errno == EFAULT) return;
  way_ = Way::kProcFile;
  if (!read(uintptr_t(&byte), byte) && errno != EIO) way_ = Way::kRefused;
}

bool ProcessMemory::read(const Piece* pieces, size_t count) const {
  if (way_ == Way::kTrusted) {
    for (const Piece* piece = pieces; piece != pieces + count; ++piece) {
      if (piece->address < 4096) return false;
      memcpy(piece->copy, reinterpret_cast<const void*>(piece->address), piece->size);
    }
    return true;
  }
  bool is_read =
      way_ == Way::kSystemCall ? read_by_system_call(pieces, count) : read_from_file(pieces, count);
  order_loads();  // callers go on to check that what they copied has not died meanwhile
  return is_read;
}

bool ProcessMemory::read_by_system_call(const Piece* pieces, size_t count) const {
  iovec here[kMostPieces], there[kMostPieces];
  size_t size = 0;
  for (size_t i = 0; i < count; size += pieces[i++].size) {
    here[i] = {pieces[i].copy, pieces[i].size};
    there[i] = {reinterpret_cast<void*>(pieces[i].address), pieces[i].size};
  }
  pid_t reached_through = process_ ? process_ : this_system_id();  // the first thread may have ended
  return syscall(SYS_process_vm_readv, reached_through, here, count, there, count, 0) == long(size);
}

bool ProcessMemory::read_from_file(const Piece* pieces, size_t count) const {
  long file = way_ == Way::kProcFile ? syscall(SYS_openat, AT_FDCWD, path_, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return false;
  size_t done = 0;
  while (done < count && syscall(SYS_pread64, file, pieces[done].copy, pieces[done].size,
                                 pieces[done].address) == long(pieces[done].size)) {
    ++done;
  }
  syscall(SYS_close, file);
  return done == count;
}

}  // namespace proflens

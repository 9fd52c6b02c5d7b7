// Copies out of a process's memory. A bad address gives false, never a fault.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

namespace proflens {

class ProcessMemory {
 public:
  struct Piece {
    uintptr_t address;
    void* copy;
    size_t size;
  };

  static constexpr size_t kMostPieces = 15;

  explicit ProcessMemory(pid_t process);
  // Plain copies, for a caller that knows its addresses to be good.
  static ProcessMemory trusted() { return ProcessMemory(); }

  bool is_readable() const { return way_ != Way::kRefused; }
  bool is_trusted() const { return way_ == Way::kTrusted; }

  // These are safe in a signal handler. The pieces of one call are read in order, and close together.
  bool read(const Piece* pieces, size_t count) const;
  bool read(uintptr_t address, void* copy, size_t size) const {
    Piece piece{address, copy, size};
    return read(&piece, 1);
  }
  template <typename T>
  bool read(uintptr_t address, T& copy) const {
    return read(address, &copy, sizeof copy);
  }
  uintptr_t word(uintptr_t address) const {  // 0 if it cannot be read
    uintptr_t value;
    return read(address, value) ? value : 0;
  }

 private:
  enum class Way { kTrusted, kSystemCall, kProcFile, kRefused };

  ProcessMemory() = default;

  // Raw system calls, since a sanitizer's wrappers would take these racy reads for faults.
  bool read_by_system_call(const Piece* pieces, size_t count) const;
  bool read_from_file(const Piece* pieces, size_t count) const;

  pid_t process_ = 0;  // 0 for this one
  Way way_ = Way::kTrusted;
  char path_[32] = {};
};

}  // namespace proflens

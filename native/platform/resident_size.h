// What the kernel says of a process's resident memory. A `process` of 0 is this one. Sizes are in bytes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace proflens {

struct ResidentSize {
  int64_t anonymous = 0;
  int64_t shared = 0;      // /dev/shm, other tmpfs files, and shared anonymous mappings
  int64_t mapped = 0;      // other files, which the kernel can drop and read again
  int64_t high_water = 0;  // of all three together

  int64_t held() const { return anonymous + shared; }
};

// A reading takes a few microseconds, whatever the size of the process.
class ResidentReader {
 public:
  explicit ResidentReader(pid_t process = 0) : process_(process) {}

  // `high_water` is up to date whenever the size has fallen by more than a little.
  std::optional<ResidentSize> read();

 private:
  pid_t process_;
  std::optional<ResidentSize> last_;
  int64_t files_at_last_status_ = 0;
};

// What the process has in common with others. The kernel walks all its pages for this.
struct Sharing {
  int64_t inherited;    // anonymous pages that a fork left in common, and that nobody has copied yet
  double shared_share;  // of its shared memory, if each page is divided among those that map it
};

std::optional<Sharing> sharing_of(pid_t process, int64_t shared);
bool is_forked(pid_t process);  // and has called no exec since
std::optional<int64_t> page_faults_of(pid_t process);
std::optional<int64_t> page_faults_of(pid_t process, int thread);

// Of this process. A page that was only ever read counts, though it takes no memory. `gap` becomes the offset
// of the first page that is not resident, or `size`.
int64_t resident_part(uintptr_t address, int64_t size, int64_t& gap);

}  // namespace proflens

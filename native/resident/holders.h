// Who holds each resident byte of a process. The holders always add up to the kernel's figure.
//
// The allocator hooks say which blocks come and go, and the kernel how much of each is resident. At each
// reading, what is left over is freed memory if blocks have just gone, and else the running stack's doing,
// through an allocator that we cannot see into.
#pragma once

#include <memory>
#include <vector>

#include "memory/allocation_info.h"
#include "platform/resident_size.h"
#include "support/flat_map.h"

namespace proflens {

// storage/log_resident.py lists them in this order.
enum class Held : uint8_t {
  kBlocks,
  kArenas,
  kSmallBlocks,
  kUntracked,
  kShared,
  kCopied,   // on write, since the fork
  kFree,     // its stack is the one that had allocated it
  kEarlier,  // than the recording, or than the fork
  kImports,  // only in a moment, for those that are too small for a row each
  kProfiler,
  kCount
};

// The block that gives its holder a name. It outlives the block, since names often come after the moment.
struct Specimen {
  uintptr_t address;  // 0 once it has gone
  int64_t size;
  std::shared_ptr<const AllocationInfo> info;
};

struct Holder {
  Held kind;
  uint32_t stack;
  int64_t bytes = 0;
  int32_t blocks = 0;
  std::shared_ptr<Specimen> specimen;
};

struct StackBytes {
  uint32_t stack;
  int64_t bytes;
};

class ResidentHolders {
 public:
  using Measure = int64_t (*)(uintptr_t address, int64_t size, int64_t& gap);

  // What the hooks know of the time since the last reading.
  struct Movers {
    StackBytes released{};            // the stack of the largest release, and the bytes of all
    std::vector<StackBytes> arrived;  // the resident part of the new blocks that are still alive
    int64_t unexplained = 0;          // growth that is not theirs
  };

  explicit ResidentHolders(const ResidentSize& start, Measure measure = resident_part);

  void add(Held kind, uintptr_t address, int64_t size, uint32_t stack);  // kBlocks or kArenas
  // A block that was never added is older than the recording, and has `older_size`.
  void remove(uintptr_t address, int64_t older_size, uint32_t stack);
  void count_small(int64_t change, uint32_t stack);
  int64_t small_counted() const { return small_counted_; }
  void count_profiler(int64_t bytes);         // all that it has gained since the start
  void copy(int64_t change, uint32_t stack);  // from kEarlier, or back to it

  // With `thorough`, no block's measurement is put off.
  Movers settle(const ResidentSize& size, uint32_t running, bool thorough);

  int64_t total(Held kind) const { return pools_[int(kind)].bytes; }
  std::vector<Holder> all() const;  // those that hold anything
  Specimen* specimen_at(uintptr_t address);
  template <typename Visit>
  void each_specimen(Visit visit) {
    for (Entry& entry : entries_) {
      if (entry.holder.specimen) visit(*entry.holder.specimen);
    }
  }

 private:
  struct Block {
    int64_t size, resident;
    uint32_t holder;
    bool is_new = true, is_measured = false, is_filling = false, is_doubted = false;
    int64_t whole_until = 0;  // an offset, below which no page is missing
    int64_t only_read = 0;    // such pages seem resident, but are all the kernel's one page of zeros
    int64_t faulted_then = 0;
  };

  // Those of one kind are linked, the one that grew last first.
  struct Entry {
    Holder holder;
    uint32_t older = 0, newer = 0;
  };
  struct Pool {
    int64_t bytes = 0;
    uint32_t newest = 0;
  };

  uint32_t entry_of(Held kind, uint32_t stack);
  void change(uint32_t entry, int64_t bytes);
  void unlink(uint32_t entry);
  void give(Held kind, uint32_t stack, int64_t bytes);
  // From this stack first, and then from whoever grew last. Returns what there was to take.
  int64_t take(Held kind, uint32_t stack, int64_t bytes);
  void note_release(int64_t bytes, uint32_t allocated_by, uint32_t released_by);
  int64_t excess_over(const ResidentSize& size) const;
  void measure(uintptr_t address, Block& block);
  void measure_filling(bool thorough);
  void measure_new(const ResidentSize& size);
  void explain_growth(int64_t bytes, uint32_t running, Movers& movers);
  void explain_fall(int64_t bytes, uint32_t running);

  const Measure measure_;
  std::vector<Entry> entries_{1};  // from 1
  FlatMap<uint32_t> positions_;
  Pool pools_[int(Held::kCount)];
  FlatMap<Block> blocks_;
  std::vector<uintptr_t> filling_;
  int64_t untouched_ = 0;    // counted for a block or an arena, but not yet resident
  int64_t ahead_ = 0;        // the part of that which was measured, and so may only be newer than the reading
  int64_t provisional_ = 0;  // called untracked while blocks were filling, since one last gained
  int64_t faulted_ = 0;      // all growth so far
  int64_t anonymous_, small_counted_ = 0;

  struct SinceReading {
    int64_t released = 0, largest_release = 0, older_released = 0, new_arenas = 0, assumed = 0, measured = 0;
    uint32_t allocated_by = 0, released_by = 0;
  } since_;
  std::vector<uintptr_t> arrivals_;
};

}  // namespace proflens

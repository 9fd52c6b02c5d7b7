// Wrappers of the malloc family and of anonymous mappings.
//
// While every recording samples, a small block costs a few instructions: its size is read from glibc's own
// header and added to the thread's batch. Everything else takes the general path.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>
#include <iterator>

#include "hooks/allocators.h"
#include "memory/small_batch.h"
#include "platform/patcher.h"

namespace proflens {
namespace {

struct {
  void* (*malloc)(size_t);
  void* (*calloc)(size_t, size_t);
  void* (*realloc)(void*, size_t);
  void (*free)(void*);
  int (*posix_memalign)(void**, size_t, size_t);
  void* (*aligned_alloc)(size_t, size_t);
  void* (*memalign)(size_t, size_t);
  void* (*valloc)(size_t);
  void* (*mmap)(void*, size_t, int, int, int, off_t);
  void* (*mmap64)(void*, size_t, int, int, int, off_t);
  void* (*mremap)(void*, size_t, size_t, int, ...);
  int (*munmap)(void*, size_t);
  size_t (*usable_size)(void*);
} real;

bool has_glibc_headers = false;
Shared<size_t> batched_below;  // requests under this size take the short path; 0 while none may

const NativeFunction malloc_function(Family::kMalloc, "malloc"), calloc_function(Family::kMalloc, "calloc"),
    realloc_function(Family::kMalloc, "realloc"), posix_memalign_function(Family::kMalloc, "posix_memalign"),
    aligned_alloc_function(Family::kMalloc, "aligned_alloc"), memalign_function(Family::kMalloc, "memalign"),
    valloc_function(Family::kMalloc, "valloc");

// The word before a block is its chunk's size. Bit 1 says that it is mapped, and so has a second word.
PROFLENS_INLINE size_t size_in_header(const void* block) {
  size_t word = static_cast<const size_t*>(block)[-1];
  return (word & ~size_t{7}) - sizeof word - (word & 2) * 4;
}

bool headers_are_known() {
  Dl_info home;
  if (!dladdr(reinterpret_cast<void*>(real.malloc), &home) || !strstr(home.dli_fname, "/libc.so"))
    return false;
  void* block = real.malloc(100);
  bool agrees = block && size_in_header(block) == real.usable_size(block);
  real.free(block);
  return agrees;
}

__attribute__((noinline)) void* refused(size_t size) {
  if (size && size <= INT64_MAX && errno == ENOMEM && counting_allocations()) {
    each_accountant(collector.counts_cpu, [&](Accountant& accountant) { accountant.fail(-1, size); });
    errno = ENOMEM;
  }
  return nullptr;
}

// A small block is counted at its usable size, since that is all that can be known when it is freed.
PROFLENS_INLINE void allocated(void* block, size_t size, int64_t reused = 0) {
  int64_t usable = real.usable_size(block);
  each_accountant(collector.traces_small, [=](Accountant& accountant) __attribute__((always_inline)) {
    if (usable >= int64_t(kListedSize)) return accountant.add(block, size, reused);
    accountant.count(usable);
    if (reused) accountant.count_as_reused(std::min(reused, usable));
  });
  if (PROFLENS_LIKELY(!collector.samples_small)) return;
  if (usable < kLargeSize) return small_batch.add(usable, std::max<int64_t>(usable - reused, 0));
  if (reused >= kLargeSize) reused = reused >> kResizeStepBits << kResizeStepBits;  // as it was last told
  each_accountant(collector.samples_small,
                  [=](Accountant& accountant) { accountant.add(block, size, reused); });
}

// Comes before the real call, after which another thread may be given the same address.
PROFLENS_INLINE void releasing(void* block, int64_t usable) {
  each_accountant(collector.traces_small, [=](Accountant& accountant) __attribute__((always_inline)) {
    usable < int64_t(kListedSize) ? accountant.count(-usable) : void(accountant.remove(block, usable));
  });
  if (PROFLENS_LIKELY(!collector.samples_small)) return;
  if (usable < kLargeSize) return small_batch.remove(usable);
  each_accountant(collector.samples_small, [=](Accountant& accountant) { accountant.remove(block, usable); });
}

// An allocator other than glibc's may call mmap or malloc through patched slots; only the outer call counts.
template <typename Allocate>
__attribute__((noinline)) void* counted(const NativeFunction& function, size_t size, Allocate allocate) {
  if (!wrapped(function, size) && !counting_allocations()) return allocate();
  announce_on_cpu(size);
  void* block;
  {
    RecursionGuard recursion_guard;
    if ((block = allocate())) allocated(block, size);
  }
  return block ? block : refused(size);
}

PROFLENS_INLINE bool is_batched(size_t size) { return size < batched_below && !locals.untracked; }

PROFLENS_INLINE void* batched(void* block, size_t size) {
  if (PROFLENS_UNLIKELY(!block)) return refused(size);
  size_t usable = size_in_header(block);
  small_batch.add(usable, usable);
  return block;
}

void* on_malloc(size_t size) {
  if (is_batched(size)) return batched(real.malloc(size), size);
  return counted(malloc_function, size, [=] { return real.malloc(size); });
}

void* on_calloc(size_t count, size_t size) {
  if (is_batched(count * size)) return batched(real.calloc(count, size), count * size);
  return counted(calloc_function, count * size, [=] { return real.calloc(count, size); });
}

void* on_aligned_alloc(size_t alignment, size_t size) {
  return counted(aligned_alloc_function, size, [=] { return real.aligned_alloc(alignment, size); });
}

void* on_memalign(size_t alignment, size_t size) {
  return counted(memalign_function, size, [=] { return real.memalign(alignment, size); });
}

void* on_valloc(size_t size) {
  return counted(valloc_function, size, [=] { return real.valloc(size); });
}

int on_posix_memalign(void** block, size_t alignment, size_t size) {
  int error = 0;
  counted(posix_memalign_function, size,
          [&] { return (error = real.posix_memalign(block, alignment, size)) ? nullptr : *block; });
  return error;
}

__attribute__((noinline)) void* reallocate(void* block, size_t size) {
  if (!wrapped(realloc_function, size) && !counting_allocations()) return real.realloc(block, size);
  int64_t before = block ? real.usable_size(block) : 0;
  if (size > size_t(before)) announce_on_cpu(size);
  void* moved;
  {
    RecursionGuard recursion_guard;
    if (block) releasing(block, before);
    moved = real.realloc(block, size);
    if (moved) allocated(moved, size, before);
    if (!moved && block && size) allocated(block, before, before);  // it failed, and the block stays
  }
  return moved ? moved : refused(size);
}

__attribute__((noinline)) void* moved_after_all(void* block, size_t before, void* moved, size_t size) {
  if (!moved) return refused(size);
  RecursionGuard recursion_guard;
  releasing(block, before);
  allocated(moved, size, before);
  return moved;
}

void* on_realloc(void* block, size_t size) {
  if (!block || !size || !is_batched(0)) return reallocate(block, size);
  int64_t before = size_in_header(block);
  if (before >= kLargeSize) {
    if ((before ^ size) >> kResizeStepBits) return reallocate(block, size);
    void* moved = real.realloc(block, size);
    return moved == block ? moved : moved_after_all(block, before, moved, size);
  }
  if (size >= batched_below) return reallocate(block, size);
  void* moved = real.realloc(block, size);
  if (PROFLENS_UNLIKELY(!moved)) return refused(size);
  int64_t change = size_in_header(moved) - before;
  small_batch.add(change, std::max<int64_t>(change, 0));
  return moved;
}

// Another thread may drop an object while a look holds it. Its block must still leave the tracker.
__attribute__((noinline)) void free_uncounted(void* block) {
  if (locals.looking && block)
    each_accountant(collector.counts_cpu, [&](Accountant& accountant) { accountant.remove(block); });
  real.free(block);
}

__attribute__((noinline)) void release(void* block) {
  if (!block || (!wrapped(free_function, -1) && !counting_allocations())) return free_uncounted(block);
  int64_t usable = real.usable_size(block);
  announce_on_cpu(-usable);
  RecursionGuard recursion_guard;
  releasing(block, usable);
  real.free(block);
}

void on_free(void* block) {
  if (!block || !is_batched(0)) return release(block);
  int64_t usable = size_in_header(block);
  if (PROFLENS_UNLIKELY(usable >= kLargeSize)) return release(block);
  small_batch.remove(usable);
  real.free(block);
}

size_t in_whole_pages(size_t size) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  return (size + page - 1) & -page;
}

// Files and mere reservations of address space are not RAM that the program asked for.
void* mapped(void* start, size_t size, int protection, int flags) {
  if (start == MAP_FAILED || !counting_allocations()) return start;
  RecursionGuard recursion_guard;
  bool is_memory = flags & MAP_ANONYMOUS && protection & PROT_WRITE && !(flags & (MAP_NORESERVE | MAP_STACK));
  each_accountant(collector.counts_cpu, [&](Accountant& accountant) {
    accountant.unmap(uintptr_t(start), in_whole_pages(size));
    if (is_memory) accountant.map(uintptr_t(start), in_whole_pages(size));
  });
  return start;
}

void* on_mmap(void* hint, size_t size, int protection, int flags, int file, off_t offset) {
  return mapped(real.mmap(hint, size, protection, flags, file, offset), size, protection, flags);
}

void* on_mmap64(void* hint, size_t size, int protection, int flags, int file, off_t offset) {
  return mapped(real.mmap64(hint, size, protection, flags, file, offset), size, protection, flags);
}

int on_munmap(void* start, size_t size) {
  if (counting_allocations()) {
    RecursionGuard recursion_guard;
    each_accountant(collector.counts_cpu, [&](Accountant& accountant) {
      accountant.unmap(uintptr_t(start), in_whole_pages(size));
    });
  }
  return real.munmap(start, size);
}

void* on_mremap(void* start, size_t size, size_t new_size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void* target = flags & MREMAP_FIXED ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  void* moved = real.mremap(start, size, new_size, flags, target);
  if (moved == MAP_FAILED || !counting_allocations()) return moved;
  RecursionGuard recursion_guard;
  each_accountant(collector.counts_cpu, [&](Accountant& accountant) {
    if (accountant.unmap(uintptr_t(start), in_whole_pages(size)))
      accountant.map(uintptr_t(moved), in_whole_pages(new_size));
  });
  return moved;
}

Patch patches[] = {
    make_patch("malloc", on_malloc, real.malloc),
    make_patch("calloc", on_calloc, real.calloc),
    make_patch("realloc", on_realloc, real.realloc),
    make_patch("free", on_free, real.free),
    make_patch("posix_memalign", on_posix_memalign, real.posix_memalign),
    make_patch("aligned_alloc", on_aligned_alloc, real.aligned_alloc),
    make_patch("memalign", on_memalign, real.memalign),
    make_patch("valloc", on_valloc, real.valloc),
    make_patch("mmap", on_mmap, real.mmap),
    make_patch("mmap64", on_mmap64, real.mmap64),
    make_patch("mremap", on_mremap, real.mremap),
    make_patch("munmap", on_munmap, real.munmap),
};

}  // namespace

const NativeFunction free_function(Family::kMalloc, "free");

void count_allocator_call(const NativeFunction& function, int64_t bytes) {
  NativeCall(function).add(Quantity::kBytes, bytes);
}

void hook_heap() {
  if (real.usable_size) return patch_new_libraries();
  real.usable_size = reinterpret_cast<size_t (*)(void*)>(find_definition("malloc_usable_size"));
  if (real.usable_size) add_patches(patches, std::size(patches));
  has_glibc_headers = real.malloc && real.free && headers_are_known();
}

void update_heap_hooks() {
  bool only_samples =
      collector.samples_small && !collector.traces_small && !collector.wraps[int(Family::kMalloc)];
  // A block must still be small when it is freed. A mapped one is rounded up to whole pages, less its header,
  // which stays under the limit even where a page is as large as that: on Grace hosts it has 64 KiB.
  bool stays_small = sysconf(_SC_PAGESIZE) <= kLargeSize;
  batched_below = only_samples && has_glibc_headers && stays_small ? kLargeSize - (8 << 10) : 0;
}

size_t hooked_malloc_slots() { return patches[0].slots; }

}  // namespace proflens

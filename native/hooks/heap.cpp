#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <iterator>

#include "hooks/allocators.h"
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

const NativeFunction malloc_function(Family::kMalloc, "malloc"), calloc_function(Family::kMalloc, "calloc"),
    realloc_function(Family::kMalloc, "realloc"), posix_memalign_function(Family::kMalloc, "posix_memalign"),
    aligned_alloc_function(Family::kMalloc, "aligned_alloc"), memalign_function(Family::kMalloc, "memalign"),
    valloc_function(Family::kMalloc, "valloc");

__attribute__((noinline)) void* refused(size_t size) {
  if (size && size <= INT64_MAX && errno == ENOMEM)
    each_cpu_tracker([&](AllocationTracker& tracker) { tracker.fail(-1, size); });
  return nullptr;
}

// A small block is counted at its usable size, since that is all that can be known when it is freed.
void* allocated(void* block, size_t size) {
  if (PROFLENS_UNLIKELY(!block)) return refused(size);
  size_t usable = real.usable_size(block);
  each_cpu_tracker([=](AllocationTracker& tracker) __attribute__((always_inline)) {
    usable < kListedSize ? tracker.count(usable) : tracker.add(block, size);
  });
  return block;
}

// Comes before the real call, after which another thread may be given the same address.
void releasing(void* block) {
  size_t usable = real.usable_size(block);
  each_cpu_tracker([=](AllocationTracker& tracker) __attribute__((always_inline)) {
    if (usable < kListedSize) return tracker.count(-int64_t(usable));
    if (!tracker.remove(block)) tracker.remove_older(usable);
  });
}

// An allocator other than glibc's may call mmap or malloc through patched slots; only the outer call counts.
template <typename Allocate>
PROFLENS_INLINE void* counted(const NativeFunction& function, size_t size, Allocate allocate) {
  if (!wrapped(function, size) && !counting_allocations()) return allocate();
  RecursionGuard recursion_guard;
  return allocated(allocate(), size);
}

void* on_malloc(size_t size) {
  return counted(malloc_function, size, [&] { return real.malloc(size); });
}

void* on_calloc(size_t count, size_t size) {
  return counted(calloc_function, count * size, [&] { return real.calloc(count, size); });
}

void* on_aligned_alloc(size_t alignment, size_t size) {
  return counted(aligned_alloc_function, size, [&] { return real.aligned_alloc(alignment, size); });
}

void* on_memalign(size_t alignment, size_t size) {
  return counted(memalign_function, size, [&] { return real.memalign(alignment, size); });
}

void* on_valloc(size_t size) {
  return counted(valloc_function, size, [&] { return real.valloc(size); });
}

int on_posix_memalign(void** block, size_t alignment, size_t size) {
  int error = 0;
  counted(posix_memalign_function, size,
          [&] { return (error = real.posix_memalign(block, alignment, size)) ? nullptr : *block; });
  return error;
}

void* on_realloc(void* block, size_t size) {
  if (!wrapped(realloc_function, size) && !counting_allocations()) return real.realloc(block, size);
  RecursionGuard recursion_guard;
  if (block) releasing(block);
  void* moved = real.realloc(block, size);
  if (!moved && block && size) allocated(block, real.usable_size(block));  // it failed, and the block stays
  return allocated(moved, size);
}

// Another thread may drop an object while a look holds it. Its block must still leave the tracker.
__attribute__((noinline)) void free_uncounted(void* block) {
  if (locals.looking && block) each_cpu_tracker([&](AllocationTracker& tracker) { tracker.remove(block); });
  real.free(block);
}

void on_free(void* block) {
  if (!block || (!wrapped(free_function, -1) && !counting_allocations())) return free_uncounted(block);
  RecursionGuard recursion_guard;
  releasing(block);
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
  each_cpu_tracker([&](AllocationTracker& tracker) {
    tracker.unmap(uintptr_t(start), in_whole_pages(size));
    if (is_memory) tracker.map(uintptr_t(start), in_whole_pages(size));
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
    each_cpu_tracker(
        [&](AllocationTracker& tracker) { tracker.unmap(uintptr_t(start), in_whole_pages(size)); });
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
  each_cpu_tracker([&](AllocationTracker& tracker) {
    if (tracker.unmap(uintptr_t(start), in_whole_pages(size)))
      tracker.map(uintptr_t(moved), in_whole_pages(new_size));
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
}

size_t hooked_malloc_slots() { return patches[0].slots; }

}  // namespace proflens

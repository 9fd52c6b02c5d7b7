#include "cpython/python_heap.h"

#include <unistd.h>

#include <cstring>

#include "cpython/interpreter.h"
#include "hooks/allocators.h"
#include "platform/patcher.h"
#include "platform/process_memory.h"
#include "platform/resident_size.h"

extern "C" __attribute__((visibility("default"))) const char* _PyMem_GetCurrentAllocatorName();

namespace proflens {

bool pools_are_known = false;

namespace {

// pymalloc's layout on 64-bit systems, the same from 3.11 to 3.15. hook_python_heap() checks it.
constexpr size_t kLargestPooled = 512, kAlignment = 16, kPoolSize = 16 << 10, kSizeClassOffset = 36;
constexpr size_t kArenaSize = 1 << 20, kArenasRead = 48;
constexpr int64_t kUnknown = -1;

PyMemAllocatorEx real_raw, real_small[2];  // the latter for the MEM and OBJ domains
PyObjectArenaAllocator real_arenas;
bool seen_by_hook = false;

// A block's size is in its pool's header, but reading there is safe only once the block is known to
// be pooled. So it is read after the free: by then the hooks below have seen a block that was not
// pooled go to the raw allocator, and have read the header of an arena that was about to be unmapped.
struct Release {
  const void* block;
  int64_t size;
};

PROFLENS_THREAD_LOCAL Release release;

PROFLENS_INLINE int64_t size_from_pool(const void* block) {
  auto* size_class = reinterpret_cast<const unsigned*>((uintptr_t(block) & -kPoolSize) + kSizeClassOffset);
  return (*size_class + 1) * kAlignment;
}

PROFLENS_INLINE int64_t pooled_size(size_t size) {
  return size - 1 < kLargestPooled ? (size + kAlignment - 1) & -kAlignment : 0;
}

PROFLENS_INLINE bool counting() { return collector.traces_small && !locals.untracked && pools_are_known; }

PROFLENS_INLINE void count(int64_t change) {
  if (!change) return;
  each_accountant(collector.traces_small, [=](Accountant& accountant) __attribute__((always_inline)) {
    accountant.count_under_gil(change);
  });
}

// Returns the block's size in its pool, or 0 if it was not pooled.
template <typename Free>
PROFLENS_INLINE int64_t released_by(const void* block, Free free) {
  release = {block, kUnknown};
  free();
  release.block = nullptr;
  return release.size == kUnknown ? size_from_pool(block) : release.size;
}

PROFLENS_INLINE void* allocated(void* block, size_t size) {
  seen_by_hook = true;
  if (PROFLENS_UNLIKELY(locals.loaded_a_library)) patch_new_libraries();
  if (block && counting()) count(pooled_size(size));
  return block;
}

template <int kDomain>
struct Hooks {
  static void* malloc(void* context, size_t size) {
    return allocated(real_small[kDomain].malloc(context, size), size);
  }

  static void* calloc(void* context, size_t count, size_t size) {
    return allocated(real_small[kDomain].calloc(context, count, size), count * size);
  }

  static void* realloc(void* context, void* block, size_t size) {
    void* moved;
    auto reallocate = [&] { return moved = real_small[kDomain].realloc(context, block, size); };
    if (!block) return allocated(reallocate(), size);
    if (!counting()) return reallocate();
    int64_t old_size = released_by(block, reallocate);
    if (!old_size || !moved || moved == block) return moved;
    count(-old_size);
    return allocated(moved, size);
  }

  static void free(void* context, void* block) {
    auto free = [&] { real_small[kDomain].free(context, block); };
    block&& counting() ? count(-released_by(block, free)) : free();
  }

  static void install(PyMemAllocatorDomain domain) {
    PyMem_GetAllocator(domain, &real_small[kDomain]);
    PyMemAllocatorEx hooks{real_small[kDomain].ctx, malloc, calloc, realloc, free};
    PyMem_SetAllocator(domain, &hooks);
  }

  static bool is_outermost(PyMemAllocatorDomain domain) {
    PyMemAllocatorEx current;
    PyMem_GetAllocator(domain, &current);
    return current.free == free;
  }
};

void* on_raw_realloc(void* context, void* block, size_t size) {
  if (block && block == release.block) release.size = 0;
  return real_raw.realloc(context, block, size);
}

void on_raw_free(void* context, void* block) {
  if (block && block == release.block) release.size = 0;
  real_raw.free(context, block);
}

// Those that came while the recorder worked. Arenas change only under the GIL.
FlatMap<bool>& own_arenas = *new FlatMap<bool>;

FlatMap<size_t>& all_arenas = *new FlatMap<size_t>;  // with their sizes

Shared<uintptr_t> newest_arena;  // of the program's

// The interpreter also takes the chunks of its frame stack here, and may free one without the GIL.
constexpr size_t kSmallestArena = 256 << 10;

// One that goes while the recorder works belongs to no line, and locks may be held.
void count_arena(const void* arena, int64_t change, bool has_line) {
  RecursionGuard recursion_guard;
  each_accountant(has_line ? collector.counts_cpu : collector.samples_small, [=](Accountant& accountant) {
    has_line ? accountant.count_arena(arena, change) : accountant.tracker.count_under_gil(change, 0);
  });
  if (!pools_are_known)
    each_accountant(collector.traces_small, [=](Accountant& accountant) { accountant.count(change); });
}

// A library's destructors may free objects at exit, when no interpreter is left.
bool has_one_gil() {
  PyInterpreterState* first = PyInterpreterState_Head();
  return !first || !PyInterpreterState_Next(first);
}

void* on_new_arena(void* context, size_t size) {
  bool is_ours = locals.untracked;
  RecursionGuard recursion_guard;
  void* arena = real_arenas.alloc(context, size);
  if (!arena || size < kSmallestArena) return arena;
  if (!is_ours) count_arena(arena, size, true);
  if (size == kArenaSize && !is_ours) newest_arena = uintptr_t(arena);
  if (size == kArenaSize && has_one_gil()) all_arenas[uintptr_t(arena)] = size;
  if (is_ours && has_one_gil()) own_arenas[uintptr_t(arena)] = true;
  return arena;
}

void on_free_arena(void* context, void* arena, size_t size) {
  // A subinterpreter that ends also frees its unused arenas, whose address is null.
  if (arena && uintptr_t(release.block) - uintptr_t(arena) < size)
    release.size = size_from_pool(release.block);
  if (uintptr_t(arena) == newest_arena) newest_arena = 0;
  bool was_ours = false;
  if (arena && size >= kSmallestArena && !(has_one_gil() && own_arenas.take(uintptr_t(arena), was_ours)))
    count_arena(arena, -int64_t(size), !locals.untracked);
  RecursionGuard recursion_guard;
  if (arena && size == kArenaSize && has_one_gil()) all_arenas.take(uintptr_t(arena), size);
  real_arenas.free(context, arena, size);
}

bool pools_have_the_known_layout() {
  const char* name = _PyMem_GetCurrentAllocatorName();
  bool known = name && strcmp(name, "pymalloc") == 0;
  for (size_t size = 1; known && size <= kLargestPooled; size += 73) {
    void* block = PyObject_Malloc(size);
    known = block && size_from_pool(block) == pooled_size(size);
    PyObject_Free(block);
  }
  return known;
}

bool hooks_are_installed() {
  seen_by_hook = false;
  PyObject_Free(PyObject_Malloc(1));
  return seen_by_hook;
}

}  // namespace

void hook_arenas() {
  if (real_arenas.alloc) return;
  PyObject_GetArenaAllocator(&real_arenas);
  PyObjectArenaAllocator hooks{real_arenas.ctx, on_new_arena, on_free_arena};
  PyObject_SetArenaAllocator(&hooks);
}

int64_t untouched_in_newest_arena() {
  uintptr_t arena = newest_arena;
  int64_t gap;
  return arena ? kArenaSize - resident_part(arena, kArenaSize, gap) : 0;
}

ArenaUse use_of_arenas() {
  size_t index = 0, read = 0, step = all_arenas.size() / kArenasRead + 1;
  int64_t live = 0;
  ProcessMemory memory(getpid());  // one may have gone unseen, while there was a subinterpreter
  all_arenas.each([&](uint64_t arena, size_t size) {
    if (index++ % step) return;
    read += 1;
    // Every fourth pool stands for its neighbours.
    for (uintptr_t pool = (arena + kPoolSize - 1) & -kPoolSize; pool + kPoolSize <= arena + size;
         pool += 4 * kPoolSize) {
      unsigned header[kSizeClassOffset / 4 + 1];  // which begins with the number of its objects
      if (memory.read(pool, header))
        live += 4 * std::min<size_t>(size_t{header[0]} * (header[kSizeClassOffset / 4] + 1) * kAlignment,
                                     kPoolSize);
    }
  });
  return {int64_t(all_arenas.size() * kArenaSize), read ? int64_t(live / read * all_arenas.size()) : 0};
}

void hook_python_heap() {
  RecursionGuard recursion_guard;
  if (hooks_are_installed()) return;
  pools_are_known = pools_have_the_known_layout();
  PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &real_raw);
  PyMemAllocatorEx raw{real_raw.ctx, real_raw.malloc, real_raw.calloc, on_raw_realloc, on_raw_free};
  PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &raw);
  Hooks<0>::install(PYMEM_DOMAIN_MEM);
  Hooks<1>::install(PYMEM_DOMAIN_OBJ);
}

// The hooks must stay if tracemalloc has wrapped them since, or if a subinterpreter with a GIL of its own
// may be inside one. They only forward.
void unhook_python_heap() {
  if (PyInterpreterState_Next(PyInterpreterState_Head())) return;
  PyMemAllocatorEx raw;
  PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw);
  if (raw.free != on_raw_free || !Hooks<0>::is_outermost(PYMEM_DOMAIN_MEM) ||
      !Hooks<1>::is_outermost(PYMEM_DOMAIN_OBJ)) {
    return;
  }
  PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &real_small[1]);
  PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &real_small[0]);
  PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &real_raw);
}

}  // namespace proflens

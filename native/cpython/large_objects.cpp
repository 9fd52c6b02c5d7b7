#include "cpython/large_objects.h"

#include <cstring>
#include <new>

#include "cpython/interpreter.h"
#include "hooks/allocators.h"

namespace proflens {
namespace {

// The allocator does not tell a block's size, so the large ones are listed. mimalloc keeps small ones in
// other stretches of 64 KiB, so a count for each stretch spares nearly every free the lock.
class Listed {
 public:
  PROFLENS_INLINE bool may_have(const void* block) { return count_of(block); }

  void add(const void* block, size_t size) {
    std::lock_guard guard(lock_);
    if (!std::exchange(sizes_[uintptr_t(block)], size)) count_of(block) += 1;
  }

  size_t size_of(const void* block) {
    std::lock_guard guard(lock_);
    size_t* size = sizes_.find(uintptr_t(block));
    return size ? *size : 0;
  }

  size_t take(const void* block) {
    std::lock_guard guard(lock_);
    size_t size = 0;
    if (sizes_.take(uintptr_t(block), size)) count_of(block) -= 1;
    return size;
  }

  void clear() {
    std::lock_guard guard(lock_);
    sizes_.each([&](uint64_t block, size_t) { count_of(reinterpret_cast<void*>(block)) = 0; });
    sizes_ = {};
  }

  // A count that is left too high only costs a look.
  void reset_after_fork() { new (this) Listed; }

 private:
  static constexpr size_t kStretches = 1 << 19;

  static PROFLENS_INLINE Shared<uint16_t>& count_of(const void* block) {
    static Shared<uint16_t> counts[kStretches];
    return counts[(uintptr_t(block) >> 16) % kStretches];
  }

  SpinLock lock_;
  FlatMap<size_t> sizes_;
};

Listed& listed = *new Listed;

PROFLENS_INLINE bool is_counted(size_t size) { return size >= size_t(kLargeSize) && counting_allocations(); }

void allocated(void* block, size_t size, size_t reused) {
  if (!block && size > INT64_MAX) return;
  if (block) listed.add(block, size);
  each_accountant(collector.counts_cpu, [=](Accountant& accountant) {
    block ? accountant.add(block, size, reused) : accountant.fail(-1, size);
  });
}

// Comes before the real call, after which another thread may be given the same address.
void releasing(void* block) {
  size_t size = listed.take(block);
  if (!size) return;
  each_accountant(collector.counts_cpu, [=](Accountant& accountant) { accountant.remove(block, size); });
}

template <PyMemAllocatorDomain kDomain>
struct Hooks {
  static inline struct {
    Shared<decltype(PyMemAllocatorEx::malloc)> malloc;
    Shared<decltype(PyMemAllocatorEx::calloc)> calloc;
    Shared<decltype(PyMemAllocatorEx::realloc)> realloc;
    Shared<decltype(PyMemAllocatorEx::free)> free;
  } real;
  static inline PROFLENS_THREAD_LOCAL bool was_reached;

  template <typename Allocate>
  static __attribute__((noinline)) void* counted(size_t size, Allocate allocate) {
    RecursionGuard recursion_guard;
    void* block = allocate();
    return allocated(block, size, 0), block;
  }

  static void* malloc(void* context, size_t size) {
    if (PROFLENS_LIKELY(!is_counted(size))) return real.malloc(context, size);
    return counted(size, [=] { return real.malloc(context, size); });
  }

  static void* calloc(void* context, size_t count, size_t size) {
    if (PROFLENS_LIKELY(!is_counted(count * size))) return real.calloc(context, count, size);
    return counted(count * size, [=] { return real.calloc(context, count, size); });
  }

  static void* realloc(void* context, void* block, size_t size) {
    if (!block) was_reached = true;
    size_t before = block && listed.may_have(block) ? listed.size_of(block) : 0;
    bool counts = is_counted(size), is_same_step = before && !((before ^ size) >> kResizeStepBits);
    if (PROFLENS_LIKELY(!before && !counts)) return real.realloc(context, block, size);
    RecursionGuard recursion_guard;
    if (!is_same_step) releasing(block);
    void* moved = real.realloc(context, block, size);
    if (is_same_step && (moved == block || !moved)) return moved;
    if (is_same_step) releasing(block);
    if (!moved && before) allocated(block, before, before);  // it failed, and the block stays
    if (counts) allocated(moved, size, before);
    return moved;
  }

  static void free(void* context, void* block) {
    if (PROFLENS_UNLIKELY(listed.may_have(block))) return release(context, block);
    real.free(context, block);
  }

  static __attribute__((noinline)) void release(void* context, void* block) {
    if (!block || !listed.size_of(block)) return real.free(context, block);
    RecursionGuard recursion_guard;
    releasing(block);
    real.free(context, block);
  }

  // tracemalloc may have wrapped the hooks since, or dropped them as it stopped.
  static bool is_installed(const PyMemAllocatorEx& current) {
    was_reached = false;
    current.free(current.ctx, current.realloc(current.ctx, nullptr, 1));
    return was_reached;
  }

  // Other threads allocate meanwhile. The context stays, so any mixture of old and new pointers works.
  static void install() {
    PyMemAllocatorEx current;
    PyMem_GetAllocator(kDomain, &current);
    if (is_installed(current)) return;
    listed.clear();
    real = {current.malloc, current.calloc, current.realloc, current.free};
    PyMemAllocatorEx hooks{current.ctx, malloc, calloc, realloc, free};
    PyMem_SetAllocator(kDomain, &hooks);
  }
};

}  // namespace

void hook_large_objects() {
  RecursionGuard recursion_guard;
  Hooks<PYMEM_DOMAIN_MEM>::install();
  Hooks<PYMEM_DOMAIN_OBJ>::install();
  if (PY_MINOR_VERSION >= 15) Hooks<PYMEM_DOMAIN_RAW>::install();
}

void forget_large_objects_after_fork() { listed.reset_after_fork(); }

}  // namespace proflens

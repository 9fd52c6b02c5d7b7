// Arrow's memory pools. They have private copies of mimalloc and jemalloc, which no relocation slot leads to,
// so the wrappers go into the pools' tables of virtual methods. The system pool calls posix_memalign.
#include "hooks/allocators.h"
#include "memory/small_batch.h"
#include "platform/loaded_object.h"

namespace proflens {
namespace {

// arrow::Status. Its destructor decides how it is returned; an error's state passes to the caller.
struct Status {
  ~Status() {}
  void* error;
};

constexpr int kAllocate = 2, kReallocate = 3, kFree = 4;  // after the two destructors

void allocated(void* block, int64_t size, int64_t reused) {
  each_accountant(collector.traces_small, [=](Accountant& accountant) {
    if (size >= int64_t(kListedSize)) return accountant.add(block, size, reused);
    accountant.count(size);
    if (reused) accountant.count_as_reused(std::min(reused, size));
  });
  if (!collector.samples_small) return;
  if (size < kLargeSize) return small_batch.add(size, std::max<int64_t>(size - reused, 0));
  each_accountant(collector.samples_small,
                  [=](Accountant& accountant) { accountant.add(block, size, reused); });
}

void releasing(void* block, int64_t size) {
  each_accountant(collector.traces_small, [=](Accountant& accountant) {
    size < int64_t(kListedSize) ? accountant.count(-size) : void(accountant.remove(block, size));
  });
  if (!collector.samples_small) return;
  if (size < kLargeSize) return small_batch.remove(size);
  each_accountant(collector.samples_small, [=](Accountant& accountant) { accountant.remove(block, size); });
}

void refused(int64_t size) {
  each_accountant(collector.counts_cpu, [=](Accountant& accountant) { accountant.fail(-1, size); });
}

template <int kWhich>
struct Pool {
  static inline Status (*real_allocate)(void*, int64_t, int64_t, void**);
  static inline Status (*real_reallocate)(void*, int64_t, int64_t, int64_t, void**);
  static inline void (*real_free)(void*, void*, int64_t, int64_t);

  static Status allocate(void* pool, int64_t size, int64_t alignment, void** block) {
    if (size <= 0 || !counting_allocations()) return real_allocate(pool, size, alignment, block);
    announce_on_cpu(size);
    RecursionGuard recursion_guard;
    Status status = real_allocate(pool, size, alignment, block);
    status.error ? refused(size) : allocated(*block, size, 0);
    return status;
  }

  static Status reallocate(void* pool, int64_t before, int64_t size, int64_t alignment, void** block) {
    if (size < 0 || !counting_allocations()) return real_reallocate(pool, before, size, alignment, block);
    if (size > before) announce_on_cpu(size);
    RecursionGuard recursion_guard;
    releasing(*block, before);
    Status status = real_reallocate(pool, before, size, alignment, block);
    allocated(*block, status.error ? before : size, before);
    if (status.error) refused(size);
    return status;
  }

  static void free(void* pool, void* block, int64_t size, int64_t alignment) {
    if (!counting_allocations()) {
      if (locals.looking)  // a look was the last to hold it
        each_accountant(collector.counts_cpu, [=](Accountant& accountant) { accountant.remove(block); });
      return real_free(pool, block, size, alignment);
    }
    announce_on_cpu(-size);
    RecursionGuard recursion_guard;
    releasing(block, size);
    real_free(pool, block, size, alignment);
  }

  static void hook(const LoadedObject& library, const char* getter) {
    auto* get = reinterpret_cast<Status (*)(void***&)>(library.definition(getter));
    void*** pool = nullptr;
    if (!get || get(pool).error) return;  // this build has no such pool
    void** methods = *pool;
    real_allocate = reinterpret_cast<decltype(real_allocate)>(methods[kAllocate]);
    real_reallocate = reinterpret_cast<decltype(real_reallocate)>(methods[kReallocate]);
    real_free = reinterpret_cast<decltype(real_free)>(methods[kFree]);
    if (!library.write(&methods[kFree], reinterpret_cast<void*>(free))) return;
    library.write(&methods[kReallocate], reinterpret_cast<void*>(reallocate));
    library.write(&methods[kAllocate], reinterpret_cast<void*>(allocate));
  }
};

// One pool's class is exported, and its methods' names give their signatures.
bool has_known_methods(const LoadedObject& library) {
  auto** table = static_cast<void**>(library.definition("_ZTVN5arrow15ProxyMemoryPoolE"));
  void** methods = table ? table + 2 : nullptr;
  return methods && methods[kAllocate] == library.definition("_ZN5arrow15ProxyMemoryPool8AllocateEllPPh") &&
         methods[kReallocate] == library.definition("_ZN5arrow15ProxyMemoryPool10ReallocateElllPPh") &&
         methods[kFree] == library.definition("_ZN5arrow15ProxyMemoryPool4FreeEPhll");
}

bool is_hooked = false;

}  // namespace

bool hook_arrow() {
  RecursionGuard recursion_guard;
  auto hook = [](dl_phdr_info* info, size_t, void*) -> int {
    LoadedObject library(*info);
    if (!has_known_methods(library)) return false;
    Pool<0>::hook(library, "_ZN5arrow20mimalloc_memory_poolEPPNS_10MemoryPoolE");
    Pool<1>::hook(library, "_ZN5arrow20jemalloc_memory_poolEPPNS_10MemoryPoolE");
    return true;
  };
  return is_hooked = is_hooked || dl_iterate_phdr(hook, nullptr);
}

}  // namespace proflens

#include "support/own_heap.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <new>

#include "profile/threads.h"
#include "support/own_bytes.h"

namespace proflens {

void* (*own_malloc)(size_t) = malloc;
void (*own_free)(void*) = free;

bool read_file(const char* path, Text& contents) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  contents.clear();
  char buffer[4096];
  ssize_t size;
  while ((size = read(file, buffer, sizeof buffer)) > 0 || (size < 0 && errno == EINTR)) {
    if (size > 0) contents.append(buffer, size);
  }
  close(file);
  return size == 0;
}

namespace {

// The hooks run inside C code that cannot take an exception. When the heap runs out, this reserve
// is given back, so that the program meets its own MemoryError rather than our abort.
void* reserve = mmap(nullptr, 4 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

std::atomic<int64_t> live_bytes{0};

void* allocate(size_t size) {
  RecursionGuard recursion_guard;  // an allocator other than glibc's may map memory through a patched slot
  if (void* block = own_malloc(size ? size : 1)) return live_bytes += malloc_usable_size(block), block;
  void* held = __atomic_exchange_n(&reserve, MAP_FAILED, __ATOMIC_RELAXED);
  if (held == MAP_FAILED) {
    fputs("proflens: out of memory\n", stderr);
    abort();
  }
  munmap(held, 4 << 20);
  return allocate(size);
}

void release(void* block) {
  RecursionGuard recursion_guard;
  live_bytes -= malloc_usable_size(block);
  own_free(block);
}

}  // namespace

int64_t own_bytes() { return live_bytes; }

}  // namespace proflens

void* operator new(size_t size) { return proflens::allocate(size); }
void* operator new[](size_t size) { return proflens::allocate(size); }
// std::stable_sort asks in this way. The library's own version may use another allocator than `release`.
void* operator new(size_t size, const std::nothrow_t&) noexcept { return proflens::allocate(size); }
void operator delete(void* block) noexcept { proflens::release(block); }
void operator delete[](void* block) noexcept { proflens::release(block); }
void operator delete(void* block, size_t) noexcept { proflens::release(block); }
void operator delete[](void* block, size_t) noexcept { proflens::release(block); }

#include "hooks/single_thread.h"

#include <dlfcn.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <iterator>

#include "log/log_thread.h"
#include "platform/patcher.h"
#include "platform/trampoline.h"

extern "C" void* proflens_dlsym(void*, const char*);
PROFLENS_TRAMPOLINE(proflens_dlsym, proflens_before_dlsym);

namespace proflens {
namespace {

struct {
  int (*unshare)(int) = ::unshare;
  int (*setns)(int, int) = ::setns;
  void* (*dlsym)(void*, const char*) = ::dlsym;
  FILE* (*fopen)(const char*, const char*);
} real;

Interpreter python;

// The kernel gives a user, mount or time namespace only to a process with one thread. Where that is the
// program's only one, nothing else can start or stop ours meanwhile.
template <typename Call>
int without_own_threads(Call call) {
  if (count_program_threads() != 1) return call();
  pause_own_threads();
  int result = call(), saved_errno = errno;
  resume_own_threads();
  errno = saved_errno;
  return result;
}

int on_unshare(int flags) {
  return without_own_threads([&] { return real.unshare(flags); });
}

int on_setns(int descriptor, int kind) {
  return without_own_threads([&] { return real.setns(descriptor, kind); });
}

// Python programs often reach these two through ctypes.
void* find_wrapper(void* library, const char* name) {
  void* found = real.dlsym(library, name);
  if (found == reinterpret_cast<void*>(real.unshare)) return reinterpret_cast<void*>(on_unshare);
  return found == reinterpret_cast<void*>(real.setns) ? reinterpret_cast<void*>(on_setns) : found;
}

}  // namespace

extern "C" __attribute__((used)) decltype(real.dlsym) proflens_before_dlsym(void* library, const char* name) {
  // An import, perhaps of ctypes. Without hooks in Python's allocator, nothing else would patch it.
  if (starts_with(name, "PyInit_")) python.patch_under_gil();
  bool is_wrapped = strcmp(name, "unshare") == 0 || strcmp(name, "setns") == 0;
  return is_wrapped && library != RTLD_NEXT ? find_wrapper : real.dlsym;
}

namespace {

// CPython warns of a fork if this file shows a second thread. Some versions, such as 3.13.0, read it only
// after their hooks have started ours again. Without the file, they count the threads of `threading`.
FILE* on_fopen(const char* path, const char* mode) {
  bool counts_threads =
      python.contains(__builtin_return_address(0)) && path && strcmp(path, "/proc/self/stat") == 0;
  if (counts_threads && count_program_threads() == 1) return errno = ENOENT, nullptr;
  return real.fopen(path, mode);
}

Patch patches[] = {
    make_patch("unshare", on_unshare, real.unshare),
    make_patch("setns", on_setns, real.setns),
    make_patch("dlsym", proflens_dlsym, real.dlsym),
    make_patch("fopen64", on_fopen, real.fopen),
};

}  // namespace

void pause_own_threads() { sampler.pause(), log_thread.pause(); }
void resume_own_threads() { log_thread.resume(), sampler.resume(); }

void hook_single_thread_calls(Interpreter interpreter) {
  if (python.contains) return;
  python = interpreter;
  add_patches(patches, std::size(patches));
}

}  // namespace proflens

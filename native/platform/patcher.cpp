#include "platform/patcher.h"

#include <dlfcn.h>
#include <sys/auxv.h>

#include <cerrno>
#include <cstring>
#include <set>
#include <vector>

#include "platform/loaded_object.h"
#include "platform/trampoline.h"
#include "profile/threads.h"
#include "support/own_heap.h"

// dlopen searches the run path of whoever called it, so its wrapper must leave the return address
// alone. It notes the load and jumps; the library is patched when Python next runs.
extern "C" {
void* proflens_real_dlopen;
void proflens_dlopen();
__attribute__((used)) void* proflens_before_dlopen() {
  proflens::locals.loaded_a_library = true;
  if (auto before = proflens::before_library_load.load()) before();
  return proflens_real_dlopen;
}
}

PROFLENS_TRAMPOLINE(proflens_dlopen, proflens_before_dlopen);

namespace proflens {
namespace {

struct State {
  std::vector<Patch*> patches[256];  // by their first letter
  std::set<const void*> patched;     // objects, by their program headers
  unsigned long long unloads = 0;
};

State& state = *new State;  // never destroyed: libraries may load while the process exits

std::vector<Patch*>& patches_like(const char* symbol) {
  return state.patches[static_cast<unsigned char>(*symbol)];
}

bool has_patches() { return !patches_like("dlopen").empty(); }

template <typename Visit>
void each_object(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* visit) -> int { return (*static_cast<Visit*>(visit))(*info); },
      &visit);
}

void patch_object(const dl_phdr_info& info) {
#ifdef __SANITIZE_THREAD__
  // The sanitizer sets up each thread with calls into libc, and no instrumented hook may run until then.
  if (strstr(info.dlpi_name, "/libc.so") || strstr(info.dlpi_name, "/libtsan.so")) return;
#endif
  LoadedObject object(info);
  bool is_linker = info.dlpi_addr && info.dlpi_addr == getauxval(AT_BASE);
  if (is_linker || object.contains(reinterpret_cast<void*>(patch_object))) return;
  object.each_slot([&](const char* name, void** slot, LoadedObject::SlotKind kind, void* own) {
    for (Patch* patch : patches_like(name)) {
      if (strcmp(name, patch->symbol) != 0) continue;
      if (!*patch->real && !(*patch->real = find_definition(name, std::max(patch->rival, 0)))) continue;
      bool is_call = kind == LoadedObject::SlotKind::kCall;
      // A slot bound to anything else belongs to a private allocator, or to another tool.
      bool unbound = is_call && *slot != own && object.contains(*slot);
      if (unbound && patch->rival >= 0 && find_definition(name, 1)) continue;  // it could mean either
      if ((*slot != *patch->real && !unbound) || (patch->calls_only && !is_call)) continue;
      if (!object.write(slot, patch->wrapper)) continue;
      ++patch->slots;
      if (patch->watched_library && strstr(info.dlpi_name, patch->watched_library)) ++patch->watched_slots;
    }
  });
}

}  // namespace

void* find_definition(const char* symbol, int skipped) {
  void* found = nullptr;
  each_object([&](const dl_phdr_info& info) {
    void* defined = LoadedObject(info).definition(symbol);
    if (defined && skipped-- == 0) found = defined;
    return found != nullptr;
  });
  return found;
}

void add_patches(Patch* patches, size_t count) {
  static Patch loads{"dlopen", reinterpret_cast<void*>(proflens_dlopen), &proflens_real_dlopen};
  if (!has_patches()) {
    own_malloc = reinterpret_cast<decltype(own_malloc)>(find_definition("malloc"));
    own_free = reinterpret_cast<decltype(own_free)>(find_definition("free"));
    patches_like(loads.symbol).push_back(&loads);
  }
  for (size_t i = 0; i < count; ++i) patches_like(patches[i].symbol).push_back(&patches[i]);
  state.patched.clear();
  patch_new_libraries();
}

void patch_new_libraries() {
  locals.loaded_a_library = false;
  if (!has_patches()) return;
  int saved_errno = errno;
  std::set<const void*> fresh;
  each_object([&](const dl_phdr_info& info) {
    if (info.dlpi_subs != state.unloads) state.patched.clear();  // an address may have been reused
    state.unloads = info.dlpi_subs;
    if (!state.patched.count(info.dlpi_phdr)) fresh.insert(info.dlpi_phdr);
    return false;
  });
  if (!fresh.empty()) {
    // An object is listed before it is relocated. dladdr waits for the lock that a loading thread holds.
    Dl_info ignored;
    dladdr(&state, &ignored);
    each_object([&](const dl_phdr_info& info) {
      if (info.dlpi_subs != state.unloads) return locals.loaded_a_library = true;  // try again
      if (fresh.count(info.dlpi_phdr) && state.patched.insert(info.dlpi_phdr).second) patch_object(info);
      return false;
    });
  }
  errno = saved_errno;
}

}  // namespace proflens

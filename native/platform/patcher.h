// Redirects the calls that loaded libraries make to a function, by rewriting their relocation slots.
//
// Patches are never undone: slots get copied into other data, so an idle wrapper must forward anyway.
// Everything here needs the GIL.
#pragma once

#include <atomic>
#include <cstddef>

namespace proflens {

struct Patch {
  const char* symbol;
  void* wrapper;
  void** real;                            // set before the first slot is patched
  bool calls_only = false;                // leaves the function's address alone, for code that compares it
  size_t slots = 0;                       // how many have been patched
  const char* watched_library = nullptr;  // `watched_slots` counts those in files whose path holds this
  size_t watched_slots = 0;
  // From 0 on, several libraries may define the symbol, and this patch stands in for the one at that place.
  int rival = -1;
};

template <typename Function>
Patch make_patch(const char* symbol, Function* wrapper, Function*& real, bool calls_only = false) {
  return {symbol, reinterpret_cast<void*>(wrapper), reinterpret_cast<void**>(&real), calls_only};
}

// Applies the patches now, and to libraries loaded later. They must live for ever.
void add_patches(Patch* patches, size_t count);

// Called as a thread, with or without the GIL, is about to load a library.
inline std::atomic<void (*)()> before_library_load{nullptr};

// Patches the libraries that were loaded since the last call. Cheap when there are none.
void patch_new_libraries();

// The first definition in load order, which is what the dynamic linker binds to. Null if there is none.
// This alone needs no GIL.
void* find_definition(const char* symbol, int skipped = 0);

}  // namespace proflens

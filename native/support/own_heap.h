// The recorder's own memory, which must never pass through its allocator hooks.
//
// This library's relocations are never patched and it has a private operator new, so header-only
// containers are safe. std::string is not: its members live in libstdc++, which is patched. Use Text.
#pragma once

#include <cstdlib>
#include <string>
#include <string_view>

namespace proflens {

// Set before the first patch. An executable that takes malloc's address makes `malloc` itself
// resolve to its own stub, which leads back into the hooks.
extern void* (*own_malloc)(size_t);
extern void (*own_free)(void*);

template <typename T>
struct OwnAllocator {
  using value_type = T;
  OwnAllocator() = default;
  template <typename Other>
  OwnAllocator(const OwnAllocator<Other>&) {}
  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T))); }
  void deallocate(T* block, size_t) { ::operator delete(block); }
  bool operator==(const OwnAllocator&) const { return true; }
  bool operator!=(const OwnAllocator&) const { return false; }
};

using Text = std::basic_string<char, std::char_traits<char>, OwnAllocator<char>>;

inline bool starts_with(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline bool ends_with(std::string_view text, std::string_view suffix) {
  return text.size() >= suffix.size() && text.substr(text.size() - suffix.size()) == suffix;
}

// The whole of a regular or /proc file. False if it cannot be read.
bool read_file(const char* path, Text& contents);

}  // namespace proflens

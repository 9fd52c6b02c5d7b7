// Calling C functions without their headers.
//
// On Linux, on x86-64 and aarch64, every integer or pointer argument takes one register or one stack word,
// whether or not the function is variadic, and a function ignores arguments past its own. So one wrapper
// serves a handle that is an int in one library and a pointer in another.
#pragma once

#include <array>
#include <cstdarg>
#include <cstdint>
#include <utility>

namespace proflens {

using Word = uintptr_t;

template <size_t kCount>
using Words = std::array<Word, kCount>;

template <typename Result, size_t... kIndex, typename... Leading>
Result call_spread(void* function, const Word* words, std::index_sequence<kIndex...>, Leading... leading) {
  return reinterpret_cast<Result (*)(Word, ...)>(function)(Word(leading)..., words[kIndex]...);
}

// Calls function(leading..., words...).
template <typename Result, size_t kCount, typename... Leading>
Result call_with(void* function, const Words<kCount>& words, Leading... leading) {
  return call_spread<Result>(function, words.data(), std::make_index_sequence<kCount>(), leading...);
}

template <typename... Arguments>
int call(void* function, Arguments... arguments) {
  return call_with<int>(function, Words<0>(), arguments...);
}

inline void read_words(va_list rest, Word* words, int count) {
  for (int i = 0; i < count; ++i) words[i] = va_arg(rest, Word);
}

using Handler = int(size_t index, Word first, va_list rest);

template <Handler* kHandle, size_t kIndex>
int numbered_wrapper(Word first, ...) {
  va_list rest;
  va_start(rest, first);
  int result = kHandle(kIndex, first, rest);
  va_end(rest);
  return result;
}

// A wrapper for each row of a table, each of which hands its row's index to the one handler.
template <Handler* kHandle, size_t... kIndex>
std::array<void*, sizeof...(kIndex)> numbered_wrappers(std::index_sequence<kIndex...>) {
  return {reinterpret_cast<void*>(numbered_wrapper<kHandle, kIndex>)...};
}

}  // namespace proflens

#pragma once

#include <cstdint>
#include <initializer_list>

namespace proflens {

inline uint64_t mixed(uint64_t hash, uint64_t word) {
  __uint128_t product = __uint128_t(hash ^ word ^ 0x2d358dccaa6c78a5u) * 0x9e3779b97f4a7c15u;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

// A key for a FlatMap, so never 0. Its 63 bits make a collision in our tables too rare to check for.
inline uint64_t hash_of(std::initializer_list<uint64_t> words) {
  uint64_t hash = 0;
  for (uint64_t word : words) hash = mixed(hash, word);
  return hash | 1;
}

}  // namespace proflens

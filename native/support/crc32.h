#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace proflens {

// The checksum of zlib, eight bytes at a time. Linking zlib would make its headers a build requirement.
inline uint32_t crc32(std::string_view bytes) {
  static constexpr auto tables = [] {
    std::array<std::array<uint32_t, 256>, 8> tables{};
    for (uint32_t byte = 0; byte < 256; ++byte) {
      uint32_t remainder = byte;
      for (int table = 0; table < 8; ++table) {
        for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320 : 0);
        tables[table][byte] = remainder;
      }
    }
    return tables;
  }();
  uint32_t crc = ~0u;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    uint64_t word;
    memcpy(&word, bytes.data(), 8);
    word ^= crc;
    crc = 0;
    for (int i = 0; i < 8; ++i) crc ^= tables[7 - i][word >> 8 * i & 0xff];
  }
  for (unsigned char byte : bytes) crc = crc >> 8 ^ tables[0][(crc ^ byte) & 0xff];
  return ~crc;
}

}  // namespace proflens

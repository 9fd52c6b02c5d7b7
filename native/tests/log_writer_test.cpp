#include "log/log_writer.h"

#include <gtest/gtest.h>

#include "support/crc32.h"

namespace proflens {
namespace {

using namespace std::string_literals;
using Payloads = std::vector<std::string>;

class LogWriterTest : public testing::Test, protected Sink {
 protected:
  void write(std::string_view bytes) override {
    written += bytes;
    largest_write = std::max(largest_write, bytes.size());
  }

  // Those written since the last call. Each must have the right checksum.
  Payloads take_payloads() {
    Payloads payloads;
    for (size_t at = std::exchange(is_first, false) ? written.find('\n') + 1 : 0; at < written.size();) {
      uint32_t head[2];
      at += written.copy(reinterpret_cast<char*>(head), sizeof head, at);
      payloads.push_back(written.substr(at, head[0]));
      EXPECT_EQ(crc32(payloads.back()), head[1]);
      at += head[0];
    }
    written.clear();
    return payloads;
  }

  template <typename Rows>
  Payloads append_bytes(const Rows& rows) {
    LogWriter log(cursor, *this);
    log.append("t", rows, PROFLENS_COLUMN(n, uint8_t, row));
    EXPECT_EQ(log.commit(), 0u);
    return take_payloads();
  }

  LogCursor cursor;
  std::string written;
  size_t largest_write = 0;
  bool is_first = true;
};

TEST_F(LogWriterTest, ATableIsItsHeadingItsPackedRowsAndItsTexts) {
  std::vector<std::pair<int, Text>> rows{{-2, "ab"}, {3, ""}};
  LogWriter log(cursor, *this);
  log.replace("t", rows, PROFLENS_COLUMN(n, int16_t, row.first), PROFLENS_COLUMN(s, Text, row.second),
              PROFLENS_COLUMN(x, double, 2), PROFLENS_COLUMN(p, Path, "/"));
  EXPECT_EQ(written, "");  // it may have run under a lock
  size_t obsolete = log.commit();
  std::string table =
      "replace t n:i2 s:text x:f8 p:path\n\2\0\0\0"
      "\xfe\xff\2\0\0\0\0\0\0\0\0\0\0\x40\1\0\0\0"
      "\3\0\0\0\0\0\0\0\0\0\0\0\0\x40\1\0\0\0"
      "ab//"s;
  EXPECT_EQ(take_payloads(), (Payloads{table, "commit\n"}));
  EXPECT_EQ(obsolete, 8 + table.size());
}

TEST_F(LogWriterTest, EachRowOfAnArenaIsWrittenOnce) {
  Arena<char, 2> rows;
  EXPECT_EQ(append_bytes(rows), (Payloads{"append t n:u1\n\0\0\0\0"s, "commit\n"}));
  EXPECT_EQ(append_bytes(rows), (Payloads{"commit\n"}));
  for (char letter : "abc"s) rows.append([&](char& row) { row = letter; });
  EXPECT_EQ(append_bytes(rows)[0], "append t n:u1\n\3\0\0\0abc"s);
  rows.append([](char& row) { row = 'z'; });
  EXPECT_EQ(append_bytes(rows)[0], "append t n:u1\n\1\0\0\0z"s);

  cursor = {};
  is_first = true;
  EXPECT_EQ(append_bytes(rows)[0], "append t n:u1\n\4\0\0\0abcz"s);
}

TEST_F(LogWriterTest, ALongTableGoesOutInParts) {
  Arena<char, 4096> rows;
  std::string expected, found;
  for (int i = 0; i < 600'000; ++i) expected += rows.append([&](char& row) { row = i % 251; });
  Payloads payloads = append_bytes(rows);
  payloads.pop_back();
  for (const std::string& payload : payloads) found += payload.substr(payload.find('\n') + 5);
  EXPECT_TRUE(found == expected);
  EXPECT_LT(largest_write, expected.size() / 3);
}

}  // namespace
}  // namespace proflens

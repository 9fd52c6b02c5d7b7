// Writes tables that describe themselves. src/proflens/storage/log_format.py reads any of them.
//
// A log is a header and then records: the size of the payload (4 bytes), its CRC-32 (4), the payload.
// A payload starts with a line, which is one of
//   append NAME COLUMN:TYPE ...     rows to add to the table
//   replace NAME COLUMN:TYPE ...    the whole table, which lasts for one checkpoint
//   commit                          the end of a checkpoint, which makes all before it count
// A table goes on with its number of rows (4 bytes), its packed rows, and then its texts, row by row.
// A type is numpy's code of a little-endian number, or text, path or bytes, whose cell is its length (4).
//
// Only the version that wrote a log reads it.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

#include "support/arena.h"
#include "support/own_heap.h"

namespace proflens {

class Sink {
 public:
  virtual ~Sink() = default;
  virtual void write(std::string_view bytes) = 0;
};

// How much of a recording a log holds. A new one makes a whole log.
struct LogCursor {
  bool has_header = false;
  std::map<std::string_view, size_t> rows;  // of each appended arena
  uint64_t fact_version = 0;
};

// The types of a column, besides numbers and Text, which is UTF-8.
struct Path;  // in the encoding of the file system
struct Bytes;

template <typename Type, typename Get>
struct Column {
  static constexpr bool kIsNumber = std::is_arithmetic_v<Type>;
  using Cell = std::conditional_t<kIsNumber, Type, uint32_t>;

  static Text type_name() {
    if constexpr (kIsNumber) {
      char kind = std::is_floating_point_v<Type> ? 'f' : std::is_signed_v<Type> ? 'i' : 'u';
      return {kind, char('0' + sizeof(Type))};
    } else {
      return std::is_same_v<Type, Text> ? "text" : std::is_same_v<Type, Path> ? "path" : "bytes";
    }
  }

  // Returns the place of the next cell.
  template <typename Row>
  char* put(const Row& row, char* place, [[maybe_unused]] Text& texts) const {
    Cell cell;
    if constexpr (kIsNumber) {
      cell = static_cast<Cell>(get(row));
    } else {
      size_t before = texts.size();
      cell = (texts += get(row)).size() - before;
    }
    memcpy(place, &cell, sizeof cell);
    return place + sizeof cell;
  }

  const char* name;
  Get get;
};

template <typename Type, typename Get>
Column<Type, Get> column(const char* name, Get get) {
  return {name, get};
}

// `value` is an expression in `row`.
#define PROFLENS_COLUMN(name, type, value) \
  column<type>(#name, [&]([[maybe_unused]] const auto& row) { return value; })

// One checkpoint. `rows` is an Arena or a container, and `name` is a literal.
class LogWriter {
 public:
  LogWriter(LogCursor& cursor, Sink& sink);

  // Never waits for the sink, so it may run under a lock, and successive tables show nearly one moment.
  template <typename Rows, typename... Columns>
  void replace(const char* name, const Rows& rows, const Columns&... columns) {
    order_loads();  // earlier tables hold ids of these rows, so they are counted afterwards
    size_t before = buffer_.size();
    add_table("replace", name, rows, 0, rows.size(), columns...);
    replaced_size_ += buffer_.size() - before;
  }

  // The rows of the arena that the log lacks.
  template <typename Row, size_t kChunk, typename... Columns>
  void append(const char* name, const Arena<Row, kChunk>& rows, const Columns&... columns) {
    order_loads();
    auto [entry, is_new] = cursor_.rows.try_emplace(name, 0);
    size_t &written = entry->second, size = rows.size();
    for (; written < size || is_new; is_new = false) {
      size_t end = std::min(size, written + kRowsAtOnce);
      add_table("append", name, rows, written, end, columns...);
      written = end;
      if (buffer_.size() > kBufferSize) flush();
    }
  }

  // All of `rows`, which the caller knows to be new.
  template <typename Row, typename... Columns>
  void append(const char* name, const std::vector<Row>& rows, const Columns&... columns) {
    bool is_new = cursor_.rows.try_emplace(name, 0).second;
    if (is_new || !rows.empty()) add_table("append", name, rows, 0, rows.size(), columns...);
  }

  // Returns the size of the replaced tables, which the next checkpoint makes obsolete.
  size_t commit();

 private:
  static constexpr size_t kRowsAtOnce = 8192, kBufferSize = 128 << 10;

  template <typename Row, size_t kChunk, typename Visit>
  static void each(const Arena<Row, kChunk>& rows, size_t begin, size_t end, Visit visit) {
    rows.each(begin, end, visit);
  }

  template <typename Container, typename Visit>
  static void each(const Container& rows, size_t, size_t, Visit visit) {
    for (const auto& row : rows) visit(row);
  }

  template <typename Rows, typename... Columns>
  void add_table(const char* verb, const char* name, const Rows& rows, size_t begin, size_t end,
                 const Columns&... columns) {
    size_t record = open_record(verb);
    (buffer_ += ' ') += name;
    (describe(columns.name, Columns::type_name()), ...);
    char* place = add_cells(end - begin, (sizeof(typename Columns::Cell) + ...));
    Text texts;
    each(rows, begin, end, [&](const auto& row) { ((place = columns.put(row, place, texts)), ...); });
    buffer_ += texts;
    close_record(record);
  }

  size_t open_record(const char* verb);
  void describe(const char* column, const Text& type);
  char* add_cells(uint32_t rows, size_t row_size);
  void close_record(size_t start);
  void flush();

  LogCursor& cursor_;
  Sink& sink_;
  Text buffer_;
  size_t replaced_size_ = 0;
};

}  // namespace proflens

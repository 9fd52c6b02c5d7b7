#include "sampler/code.h"

#include <algorithm>

namespace proflens {
namespace {

// The format is that of CPython's Objects/locations.md, the same from 3.11 to 3.15.
class LocationTable {
 public:
  explicit LocationTable(const Code& code) : bytes_(code.locations), line(code.first_line) {}

  bool next() {
    if (position_ >= bytes_.size()) return false;
    int head = byte(), form = head >> 3 & 15;
    end += 2 * ((head & 7) + 1);
    if (form == 15) return span = {}, true;
    if (form >= 13) line += signed_number();
    if (form >= 10 && form <= 12) line += form - 10;
    span = {line, -1, line, -1};
    if (form == 14) {
      span.end_line += number();
      span.column = number() - 1;
      span.end_column = number() - 1;
    } else if (form >= 10 && form <= 12) {
      span.column = byte();
      span.end_column = byte();
    } else if (form < 10) {
      int columns = byte();
      span.column = form * 8 + (columns >> 4 & 7);
      span.end_column = span.column + (columns & 15);
    }
    return true;
  }

  void seek(int offset) {
    while (end <= offset && next()) continue;
  }

 private:
  int byte() { return position_ < bytes_.size() ? static_cast<unsigned char>(bytes_[position_++]) : 0; }

  int number() {
    int value = 0;
    for (int shift = 0, more = 64; more && shift < 30; shift += 6) {
      int part = byte();
      value |= (part & 63) << shift;
      more = part & 64;
    }
    return value;
  }

  int signed_number() {
    int value = number();
    return value & 1 ? -(value >> 1) : value >> 1;
  }

  std::string_view bytes_;
  size_t position_ = 0;

 public:
  int line, end = 0;
  SourceSpan span;
};

}  // namespace

SourceSpan Code::span_at(int offset) const {
  LocationTable table(*this);
  return table.seek(offset), table.span;
}

int Code::line_at(int offset) const {
  LocationTable table(*this);
  return table.seek(offset), std::max(table.line, 1);
}

int Code::last_line() const {
  int last = first_line;
  for (LocationTable table(*this); table.next();) last = std::max(last, table.line);
  return last;
}

}  // namespace proflens

#include "log/log_writer.h"

#include "support/crc32.h"

namespace proflens {
namespace {

constexpr std::string_view kHeader = "proflens log 2\n";

struct RecordHead {
  uint32_t size, checksum;
};

}  // namespace

LogWriter::LogWriter(LogCursor& cursor, Sink& sink) : cursor_(cursor), sink_(sink) {
  if (!cursor.has_header) buffer_ = kHeader;
  cursor.has_header = true;
}

size_t LogWriter::commit() {
  close_record(open_record("commit\n"));
  flush();
  return replaced_size_;
}

size_t LogWriter::open_record(const char* verb) {
  size_t start = buffer_.size();
  buffer_.append(sizeof(RecordHead), '\0') += verb;
  return start;
}

void LogWriter::describe(const char* column, const Text& type) {
  buffer_.append(" ").append(column).append(":").append(type);
}

char* LogWriter::add_cells(uint32_t rows, size_t row_size) {
  (buffer_ += '\n').append(reinterpret_cast<const char*>(&rows), sizeof rows);
  size_t start = buffer_.size();
  buffer_.resize(start + rows * row_size);
  return &buffer_[start];
}

void LogWriter::close_record(size_t start) {
  std::string_view payload = std::string_view(buffer_).substr(start + sizeof(RecordHead));
  RecordHead head{uint32_t(payload.size()), crc32(payload)};
  memcpy(&buffer_[start], &head, sizeof head);
}

void LogWriter::flush() {
  sink_.write(buffer_);
  buffer_.clear();
}

}  // namespace proflens

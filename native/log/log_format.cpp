#include "log/log_format.h"

#include <sys/resource.h>

#include "support/crc32.h"
#include "tracer/open_memory.h"
#include "tracer/thread_tracer.h"

namespace proflens {
namespace {

constexpr std::string_view kHeader{"proflens log 1\n\0", 16};

enum class Record : uint32_t {
  kFact = 1,
  kSource,
  kLabels,
  kCallEvents,
  kCallMemory,
  kCallMetrics,
  kMemoryEvents,
  kTotals,
  kNativeCalls
};

class Payload {
 public:
  template <typename... Cells>
  void row(Cells... cells) {
    (cell(cells), ...);
  }

  void short_cell(uint16_t value) { bytes_.append(reinterpret_cast<const char*>(&value), sizeof value); }

  // A table is its number of rows, and then the rows; `fill` writes them and returns how many.
  template <typename Fill>
  void table(Fill fill) {
    size_t position = bytes_.size();
    cell(0);
    int64_t rows = fill();
    memcpy(&bytes_[position], &rows, sizeof rows);
  }

  template <typename Item, size_t kChunk, typename Write>
  void table(const Arena<Item, kChunk>& items, Write write) {
    size_t count = items.size();
    cell(count);
    items.each(0, count, write);
  }

  std::string_view bytes() const { return bytes_; }

 private:
  template <typename T>
  void cell(const Shared<T>& value) {
    cell(value.get());
  }

  void cell(const Text* text) {
    cell(text->size());
    bytes_ += *text;
  }

  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>>>
  void cell(T value) {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
    auto wide = static_cast<Wide>(value);
    bytes_.append(reinterpret_cast<const char*>(&wide), sizeof wide);
  }

  Text bytes_;
};

void write_record(Sink& sink, Record kind, std::string_view payload) {
  uint32_t head[] = {uint32_t(kind), uint32_t(payload.size()), crc32(payload)};
  sink.write({reinterpret_cast<const char*>(head), sizeof head});
  sink.write(payload);
}

template <typename Event, size_t kChunk>
void write_events(Sink& sink, Record kind, const Arena<Event, kChunk>& events, size_t& written) {
  size_t end = events.size();
  events.each_run(written, end, [&](const Event* run, size_t count) {
    write_record(sink, kind, {reinterpret_cast<const char*>(run), count * sizeof(Event)});
  });
  written = end;
}

void add_summary(Payload& totals, Recording& recording) {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  bool stopped = recording.stopped();
  std::lock_guard guard(recording.structure);
  Ticks overhead = 0;
  for (auto& tracer : recording.tracers) overhead += tracer->overhead();
  totals.row(stopped, recording.started_at, stopped ? recording.stopped_at.get() : now(),
             nanoseconds_per_tick(), overhead, usage.ru_maxrss * 1024, recording.calls_past_node_cap,
             recording.calls_past_event_cap, recording.tracker ? recording.tracker->dropped_events() : 0);
}

void add_threads(Payload& totals, Recording& recording) {
  std::lock_guard guard(recording.structure);
  totals.table([&] {
    for (auto& [root, name] : recording.thread_names) totals.row(root, &name);
    return recording.thread_names.size();
  });
  totals.table([&] {
    size_t rows = 0;
    for (size_t thread = 0; thread < recording.tracers.size(); ++thread) {
      Stack<OpenFrame>& frames = recording.tracers[thread]->frames;
      for (size_t i = 0; i < frames.size(); ++i) {
        if (const Line* line = frames[i].line) totals.row(thread, line->id, frames[i].line_start), ++rows;
      }
    }
    return rows;
  });
  totals.table([&] {
    size_t rows = 0;
    for (size_t thread = 0; thread < recording.tracers.size(); ++thread) {
      Stack<OpenCall>& calls = recording.tracers[thread]->calls;
      for (size_t i = 0; i < calls.size(); ++i) {
        if (const Node* node = calls[i].node) totals.row(thread, node->id, calls[i].start), ++rows;
      }
    }
    return rows;
  });
}

// An owner that is still running has a second row, which adds to its first.
void add_memory(Payload& totals, Recording& recording) {
  totals.table([&] {
    size_t closed = recording.memory.size();
    recording.memory.each(0, closed, [&](const MemoryTotals& row) {
      totals.row(row.owner, row.owner_id, row.device, row.allocated, row.net, row.peak, row.rise,
                 row.reserved_peak);
    });
    std::vector<OpenMemory> open = open_memory(recording);
    for (const OpenMemory& row : open) {
      totals.row(row.owner, row.id, row.device, row.allocated, row.net, row.peak, row.rise,
                 row.reserved_peak);
    }
    return closed + open.size();
  });
}

void add_failure(Payload& totals, const FailedRequest& failure) {
  totals.row(failure.device, failure.size, failure.level, failure.reserved, failure.time, failure.line);
  totals.table([&] {
    for (size_t i = 0; i < failure.count; ++i) totals.row(failure.alive[i].size, failure.alive[i].line);
    return failure.count;
  });
}

void add_info(Payload& totals, const Block& block, uint64_t peak_count) {
  static const AllocationInfo& unknown = *new AllocationInfo;
  const AllocationInfo& info = block.info ? *block.info : unknown;
  const SourceSpan& span = info.expression;
  totals.row(info.peak_count == peak_count ? &info.name_at_peak : &info.name, block.temporary, span.line,
             span.column, span.end_line, span.end_column, &info.dtype, info.shape.size());
  for (int64_t size : info.shape) totals.row(size);
}

void add_device(Payload& totals, AllocationTracker& tracker, int device) {
  DeviceCounters& counters = tracker.counters(device);
  DeviceState state = tracker.state(device);
  totals.row(counters.gpu, counters.peak.load(), counters.reserved_peak, counters.peak_time,
             counters.peak_line, state.curve.width());
  totals.table([&] {
    for (const Block& block : state.at_peak) totals.row(block.size, block.line);
    return state.at_peak.size();
  });
  totals.row(state.at_peak.size());
  for (const Block& block : state.at_peak) add_info(totals, block, state.peak_count);
  totals.table([&] {
    size_t rows = 0, index = 0;
    for (const Curve::Bucket& bucket : state.curve.buckets()) {
      if (!bucket.empty()) {  // they are most of what a long run adds to its log, so they are kept narrow
        totals.short_cell(index);
        totals.row(bucket.low, bucket.high, bucket.last);
        if (device != kCpu) totals.row(bucket.reserved);
        ++rows;
      }
      ++index;
    }
    return rows;
  });
}

// Empty if there are none.
Payload encode_native_calls(Recording& recording) {
  NativeCalls::Contents calls = recording.native_calls().contents();
  Payload payload;
  if (calls.rows.empty()) return payload;
  payload.table([&] {
    for (const NativeFunction* function : calls.functions) {
      payload.row(function->id, function->family, &function->name);
    }
    return calls.functions.size();
  });
  payload.table([&] {
    for (const NativeTotals& row : calls.rows) {
      payload.row(row.function, row.node, row.line, row.flags, row.count, row.open_laps,
                  row.open_time(calls.time));
      auto add = [&](const auto& spread) {
        payload.row(spread.samples, double(spread.sum), double(spread.min), double(spread.max),
                    spread.squares.get());
      };
      add(row.laps);
      for (const Stats<double>& quantity : row.quantities) add(quantity);
    }
    return calls.rows.size();
  });
  return payload;
}

// Whatever is referred to is read after what refers to it, so that no id is newer than its table.
Payload encode_totals(Recording& recording) {
  Payload totals;
  auto failures = recording.tracker ? recording.tracker->failures() : std::vector<FailedRequest>();
  add_summary(totals, recording);
  add_threads(totals, recording);
  add_memory(totals, recording);
  totals.table([&] {
    int devices = recording.tracker ? recording.tracker->devices() : 0;
    for (int device = 0; device < devices; ++device) add_device(totals, *recording.tracker, device);
    return devices;
  });
  totals.table(recording.metric_totals, [&](const MetricTotals& row) {
    const Stats<double>& spread = row.spread;
    totals.row(row.node, row.metric, spread.samples, spread.sum, spread.min, spread.max, spread.squares.get(),
               row.weight);
  });
  totals.table(recording.nodes, [&](const Node& row) {
    const Stats<Ticks>& laps = row.laps;
    totals.row(row.parent, row.label, row.scope, row.count, row.self, row.overhead, row.wait, laps.samples,
               laps.sum, laps.min, laps.max, laps.squares.get());
  });
  totals.table(recording.lines, [&](const Line& row) {
    totals.row(row.function, row.number, row.hits, row.time, row.overhead, row.self_correction,
               row.self_overhead_correction, row.wait);
  });
  totals.table(recording.functions, [&](const Function& row) {
    totals.row(row.label, row.source, row.first_line, row.last_line, row.calls, row.time, row.overhead);
  });
  for (const FailedRequest& failure : failures) add_failure(totals, failure);
  return totals;
}

void write_names(Recording& recording, LogCursor& cursor, Sink& sink) {
  size_t sources = recording.sources.size(), labels = recording.labels.size();
  recording.sources.each(cursor.sources, sources, [&](const Source& source) {
    Payload payload;
    payload.row(source.found, &source.path, &source.text);
    write_record(sink, Record::kSource, payload.bytes());
  });
  Payload payload;
  recording.labels.each(cursor.labels, labels, [&](const Label& label) {
    payload.row(label.kind, label.library, label.line, &label.name, &label.file);
  });
  if (labels > cursor.labels) write_record(sink, Record::kLabels, payload.bytes());
  cursor.sources = sources;
  cursor.labels = labels;
}

void write_facts(Recording& recording, LogCursor& cursor, Sink& sink) {
  Payload payload;
  {
    std::lock_guard guard(recording.structure);
    for (auto& [key, fact] : recording.facts) {
      if (fact.version > cursor.fact_version) payload.row(&key, &fact.value);
    }
    cursor.fact_version = recording.fact_version;
  }
  if (!payload.bytes().empty()) write_record(sink, Record::kFact, payload.bytes());
}

}  // namespace

size_t write_checkpoint(Recording& recording, LogCursor& cursor, Sink& sink) {
  if (!cursor.has_header) sink.write(kHeader);
  cursor.has_header = true;
  write_events(sink, Record::kCallEvents, recording.call_events, cursor.call_events);
  write_events(sink, Record::kCallMemory, recording.call_memory_events, cursor.call_memory);
  write_events(sink, Record::kCallMetrics, recording.call_metric_events, cursor.call_metrics);
  if (recording.tracker) {
    write_events(sink, Record::kMemoryEvents, recording.tracker->events(), cursor.memory_events);
  }
  Payload native_calls = encode_native_calls(recording);
  Payload totals = encode_totals(recording);
  write_names(recording, cursor, sink);
  write_facts(recording, cursor, sink);
  if (!native_calls.bytes().empty()) write_record(sink, Record::kNativeCalls, native_calls.bytes());
  write_record(sink, Record::kTotals, totals.bytes());
  return native_calls.bytes().size() + totals.bytes().size();
}

}  // namespace proflens

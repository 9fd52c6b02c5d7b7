// Times are in ticks. An id is a position in its table, counted from 1; 0 means none.
// A `device` is a position in `devices`, counted from 0.
#include "log/log_format.h"

#include <sys/resource.h>

#include <array>
#include <cinttypes>
#include <cstdio>

#include "platform/other_process.h"
#include "profile/module_totals.h"
#include "profile/operator_profile.h"
#include "profile/stack_profile.h"
#include "resident/resident_profile.h"
#include "steps/training_loops.h"
#include "support/crc32.h"
#include "tracer/open_memory.h"
#include "tracer/thread_tracer.h"

#define COLUMN PROFLENS_COLUMN

// The columns of a Stats, as PREFIX_samples and so on.
#define STATS_COLUMNS(prefix, type, stats)                                                 \
  COLUMN(prefix##_samples, int64_t, stats.samples), COLUMN(prefix##_sum, type, stats.sum), \
      COLUMN(prefix##_min, type, stats.min), COLUMN(prefix##_max, type, stats.max),        \
      COLUMN(prefix##_squares, double, stats.squares.get())

namespace proflens {
namespace {

using Id = uint32_t;

// A row, with the position of the thread, device or failure that it belongs to.
template <typename Item>
struct Owned {
  size_t owner;
  Item item;
};

// clang-format off: a column to a line

void write_events(LogWriter& log, Recording& recording) {
  log.append("call_events", recording.call_events,
             COLUMN(start, Ticks, row.start),
             COLUMN(time, Ticks, row.time),
             COLUMN(node, Id, row.node),
             COLUMN(serial, uint32_t, row.serial),
             COLUMN(parent_and_resumed, uint32_t, row.parent | uint32_t(row.resumed) << 31));
  log.append("call_memory", recording.call_memory_events,
             COLUMN(serial, uint32_t, row.serial),
             COLUMN(device, uint8_t, row.device),
             COLUMN(allocated, int64_t, row.allocated),
             COLUMN(net, int64_t, row.net),
             COLUMN(peak, int64_t, row.peak),
             COLUMN(rise, int64_t, row.rise));
  log.append("call_metrics", recording.call_metric_events,
             COLUMN(serial, uint32_t, row.serial),
             COLUMN(metric, uint32_t, row.metric),
             COLUMN(value, double, row.value));
  if (!recording.tracker) return;
  log.append("memory_events", recording.tracker->events(),
             COLUMN(time, Ticks, row.time),
             COLUMN(address, int64_t, row.address),
             COLUMN(size, int64_t, row.size),
             COLUMN(level, int64_t, row.level),
             COLUMN(reserved, int64_t, row.reserved),
             COLUMN(line, Id, row.line),
             COLUMN(node, Id, row.node),
             COLUMN(device, uint8_t, row.device));
}

void write_native_calls(LogWriter& log, Recording& recording) {
  if (recording.other_process) return;
  NativeCalls::Contents calls = recording.native_calls().contents();
  if (calls.rows.empty()) return;
  log.replace("native_calls", calls.rows,
              COLUMN(function, Id, row.function),
              COLUMN(node, Id, row.node),
              COLUMN(line, Id, row.line),
              COLUMN(flags, uint8_t, row.flags),
              COLUMN(count, int64_t, row.count),
              COLUMN(open_laps, int64_t, row.open_laps),
              COLUMN(open_time, Ticks, row.open_time(calls.time)),
              STATS_COLUMNS(laps, Ticks, row.laps),
              STATS_COLUMNS(bytes, double, row.quantities[int(Quantity::kBytes)]),
              STATS_COLUMNS(threads, double, row.quantities[int(Quantity::kThreads)]),
              STATS_COLUMNS(imbalance, double, row.quantities[int(Quantity::kImbalance)]));
  log.replace("native_functions", calls.functions,
              COLUMN(id, Id, row->id),
              COLUMN(family, uint8_t, row->family),
              COLUMN(name, Text, row->name));
}

// A `node` is one of the module tree's. An operator can have several rows with the same place or shapes.
void write_operators(LogWriter& log, Recording& recording) {
  std::optional<CollectorLock> lock(std::in_place);
  const OperatorProfile* profile = recording.operators.get();
  lock.reset();
  if (!profile || profile->timing == OperatorProfile::Timing::kNone) return;
  struct Row {
    const OperatorRow& key;
    OperatorFigures<double> sum;
  };
  auto write = [&](const char* name, auto table, auto... more) {
    std::vector<Row> rows;
    profile->threads.each(0, profile->threads.size(), [&](auto& thread) {
      auto& found = thread->totals.*table;
      found.each(0, found.size(), [&](const OperatorRow& row) { rows.push_back({row, row.estimate()}); });
    });
    log.replace(name, rows,
                COLUMN(name, Text, *row.key.name),
                COLUMN(calls, double, row.sum.calls),
                COLUMN(self, Ticks, row.sum.self),
                more...);
  };
  write("operator_places", &OperatorTotals::by_place,
        COLUMN(timed_calls, int64_t, row.key.timed_calls),
        COLUMN(time, Ticks, row.sum.time),
        COLUMN(bytes, int64_t, row.sum.bytes + 0.5),
        COLUMN(line, Id, row.key.line),
        COLUMN(node, uint32_t, row.key.node),
        COLUMN(backward, bool, row.key.backward));
  write("operator_shapes", &OperatorTotals::by_shapes,
        COLUMN(time, Ticks, row.sum.time),
        COLUMN(shapes, Text, row.key.shapes));
}

void write_failures(LogWriter& log, Recording& recording) {
  auto failures = recording.tracker ? recording.tracker->failures() : std::vector<FailedRequest>();
  if (failures.empty()) return;
  log.replace("failures", failures,
              COLUMN(device, uint8_t, row.device),
              COLUMN(size, int64_t, row.size),
              COLUMN(level, int64_t, row.level),
              COLUMN(reserved, int64_t, row.reserved),
              COLUMN(time, Ticks, row.time),
              COLUMN(line, Id, row.line));
  std::vector<Owned<const Block*>> alive;
  for (size_t i = 0; i < failures.size(); ++i) {
    for (size_t block = 0; block < failures[i].count; ++block) alive.push_back({i, &failures[i].alive[block]});
  }
  log.replace("failure_blocks", alive,
              COLUMN(failure, Id, row.owner + 1),
              COLUMN(size, int64_t, row.item->size),
              COLUMN(line, Id, row.item->line));
}

void write_summary(LogWriter& log, Recording& recording) {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  bool stopped = recording.stopped();
  int64_t ticks = 0, last_line = 0;
  if (recording.stacks) {
    CollectorLock lock;
    ticks = recording.stacks->ticks;
    last_line = stopped ? 0 : recording.stacks->last_line();
  }
  std::lock_guard guard(recording.structure);
  Ticks overhead = 0;
  for (auto& tracer : recording.tracers) overhead += tracer->overhead();
  if (recording.options.sampled_calls && !recording.traces_lines) overhead = 0;  // nothing is taken off samples
  log.replace("summary", std::array{0},
              COLUMN(stopped, bool, stopped),
              COLUMN(start, Ticks, recording.started_at),
              COLUMN(end, Ticks, stopped ? recording.stopped_at.get() : now()),
              COLUMN(ns_per_tick, double, nanoseconds_per_tick()),
              COLUMN(overhead, Ticks, overhead),
              COLUMN(cpu_ns, int64_t, recording.cpu_time()),
              COLUMN(cores, int32_t, usable_cores(recording.other_process)),
              COLUMN(ticks, int64_t, ticks),
              COLUMN(last_line, Id, last_line),
              COLUMN(traces_lines, bool, recording.traces_lines),
              COLUMN(traces_calls, bool, recording.traces_calls),
              COLUMN(peak_rss, int64_t, recording.other_process ? 0 : usage.ru_maxrss * 1024),
              COLUMN(arena_refills, int64_t, recording.tracker ? recording.accountant().arena_refills() : 0),
              COLUMN(calls_past_node_cap, int64_t, recording.calls_past_node_cap),
              COLUMN(calls_past_event_cap, int64_t, recording.calls_past_event_cap),
              COLUMN(dropped_memory_events, int64_t, recording.tracker ? recording.tracker->dropped_events() : 0));
}

// The lines and calls that are running, outermost first.
void write_threads(LogWriter& log, Recording& recording) {
  struct Open {
    size_t thread;
    Id id;
    Ticks start;
  };
  std::vector<Open> lines, nodes;
  std::lock_guard guard(recording.structure);
  for (size_t thread = 0; thread < recording.tracers.size(); ++thread) {
    Stack<OpenFrame>& frames = recording.tracers[thread]->frames;
    for (size_t i = 0; i < frames.size(); ++i) {
      if (const Line* line = frames[i].line) lines.push_back({thread, line->id, frames[i].line_start});
    }
    Stack<OpenCall>& calls = recording.tracers[thread]->calls;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (const Node* node = calls[i].node) nodes.push_back({thread, node->id, calls[i].start});
    }
  }
  for (auto [name, rows] : {std::pair{"open_lines", &lines}, {"open_nodes", &nodes}}) {
    log.replace(name, *rows,
                COLUMN(thread, uint32_t, row.thread),
                COLUMN(id, Id, row.id),
                COLUMN(start, Ticks, row.start));
  }
  log.replace("threads", recording.thread_names,
              COLUMN(root, Id, row.first),
              COLUMN(name, Text, row.second));
}

// An owner that is still running has a second row, which adds to its first.
void write_memory(LogWriter& log, Recording& recording) {
  std::vector<OpenMemory> rows;
  std::optional<CollectorLock> lock(std::in_place);
  recording.memory.each(0, recording.memory.size(), [&](const MemoryTotals& row) {
    rows.push_back({row.owner, row.owner_id, row.device, row.allocated, row.net, row.peak, row.rise,
                    row.reserved_peak});
  });
  if (recording.stacks) recording.stacks->report_open_memory(rows);
  lock.reset();
  for (const OpenMemory& row : open_memory(recording)) rows.push_back(row);
  log.replace("memory", rows,
              COLUMN(owner, uint8_t, row.owner),
              COLUMN(id, Id, row.id),
              COLUMN(device, uint8_t, row.device),
              COLUMN(allocated, int64_t, row.allocated),
              COLUMN(net, int64_t, row.net),
              COLUMN(peak, int64_t, row.peak),
              COLUMN(rise, int64_t, row.rise),
              COLUMN(reserved_peak, int64_t, row.reserved_peak));
}

Text joined(const std::vector<int64_t>& numbers) {
  Text text;
  char word[24];
  for (int64_t number : numbers) text.append(word, snprintf(word, sizeof word, "%" PRId64 " ", number));
  return text;
}

// Unknown texts are empty, and unknown positions are -1.
void write_peak_blocks(LogWriter& log, const std::vector<DeviceState>& devices) {
  static const AllocationInfo& unknown = *new AllocationInfo;
  struct Row {
    size_t device;
    const Block& block;
    const AllocationInfo& info;
    bool renamed_since;
  };
  std::vector<Row> rows;
  for (size_t device = 0; device < devices.size(); ++device) {
    for (const Block& block : devices[device].at_peak) {
      const AllocationInfo& info = block.info ? *block.info : unknown;
      rows.push_back({device, block, info, info.peak_count == devices[device].peak_count});
    }
  }
  log.replace("peak_blocks", rows,
              COLUMN(device, uint8_t, row.device),
              COLUMN(size, int64_t, row.block.size),
              COLUMN(line, Id, row.block.line),
              COLUMN(name, Text, row.renamed_since ? row.info.name_at_peak : row.info.name),
              COLUMN(temporary, bool, row.block.temporary),
              COLUMN(first_line, int32_t, row.info.expression.line),
              COLUMN(column, int32_t, row.info.expression.column),
              COLUMN(end_line, int32_t, row.info.expression.end_line),
              COLUMN(end_column, int32_t, row.info.expression.end_column),
              COLUMN(dtype, Text, row.info.dtype),
              COLUMN(shape, Text, joined(row.info.shape)));
}

// They are most of what a long run adds to its log, so they are kept narrow.
void write_curves(LogWriter& log, const std::vector<DeviceState>& devices) {
  struct Row {
    size_t device, index;
    const Curve::Bucket& bucket;
  };
  std::vector<Row> cpu, gpu;
  for (size_t device = 0; device < devices.size(); ++device) {
    const std::vector<Curve::Bucket>& buckets = devices[device].curve.buckets();
    for (size_t i = 0; i < buckets.size(); ++i) {
      if (!buckets[i].empty()) (device == kCpu ? cpu : gpu).push_back({device, i, buckets[i]});
    }
  }
  auto write = [&](const char* name, const std::vector<Row>& rows, auto... more) {
    log.replace(name, rows,
                COLUMN(index, uint16_t, row.index),
                COLUMN(low, int64_t, row.bucket.low),
                COLUMN(high, int64_t, row.bucket.high),
                COLUMN(last, int64_t, row.bucket.last),
                more...);
  };
  write("cpu_curve", cpu);
  write("gpu_curves", gpu,
        COLUMN(device, uint8_t, row.device),
        COLUMN(reserved, int64_t, row.bucket.reserved));
}

void write_devices(LogWriter& log, AllocationTracker& tracker) {
  std::vector<DeviceState> states;
  std::vector<Owned<const DeviceCounters*>> rows;
  for (int device = 0; device < tracker.devices(); ++device) {
    states.push_back(tracker.state(device));
    rows.push_back({size_t(device), &tracker.counters(device)});
  }
  log.replace("devices", rows,
              COLUMN(gpu, int32_t, row.item->gpu),  // -1 for the CPU
              COLUMN(peak, int64_t, row.item->peak.load()),
              COLUMN(reserved_peak, int64_t, row.item->reserved_peak),
              COLUMN(peak_time, Ticks, row.item->peak_time),
              COLUMN(peak_line, Id, row.item->peak_line),
              COLUMN(bucket_width, Ticks, states[row.owner].curve.width()));
  write_peak_blocks(log, states);
  write_curves(log, states);
}

void write_positions(LogWriter& log, StackProfile& profile, pid_t process) {
  bool is_alone = (process ? count_threads_of(process) : count_program_threads()) == 1;
  std::optional<CollectorLock> lock(std::in_place);
  std::vector<ThreadPosition> current = profile.positions.current(), earlier = profile.positions.earlier_waits();
  std::vector<PendingTasks> tasks = profile.positions.tasks;
  lock.reset();
  for (auto [name, rows] : {std::pair{"positions", &current}, {"earlier_waits", &earlier}}) {
    log.replace(name, *rows,
                COLUMN(system_id, int32_t, row.system_id),
                COLUMN(stack, Id, row.stack),
                COLUMN(state, uint8_t, row.state),
                COLUMN(wait, uint8_t, row.wait),
                COLUMN(lock, int64_t, row.lock),
                COLUMN(is_main, bool, row.is_main),
                COLUMN(is_daemon, bool, row.is_daemon),
                COLUMN(is_alone, bool, is_alone),
                COLUMN(line_since, Ticks, row.line_since),
                COLUMN(since, Ticks, row.since),
                COLUMN(until, Ticks, row.until));
  }
  log.replace("tasks", tasks,
              COLUMN(stack, Id, row.stack),
              COLUMN(weight, float, row.count),
              COLUMN(is_estimate, bool, row.is_estimate));
}

void write_resident(LogWriter& log, ResidentProfile& resident) {
  static const AllocationInfo& unknown = *new AllocationInfo;
  std::optional<CollectorLock> lock(std::in_place);
  ResidentProfile::Contents contents = resident.contents();
  lock.reset();
  struct Row {
    size_t bucket;
    const Holder& holder;
    uint16_t specimen;
  };
  std::vector<Row> rows;
  std::vector<const Specimen*> specimens;
  FlatMap<uint16_t> positions;
  for (size_t i = 0; i < contents.buckets.size(); ++i) {
    for (const Holder& holder : contents.buckets[i].moment.holders) {
      const AllocationInfo* info = holder.specimen ? holder.specimen->info.get() : nullptr;
      uint16_t& position = positions[uintptr_t(info ? info : &unknown)];
      if (info && !position) specimens.push_back(holder.specimen.get()), position = specimens.size();
      rows.push_back({i, holder, position});
    }
  }
  log.replace("resident", contents.buckets,
              COLUMN(start, Ticks, row.index * contents.width),
              COLUMN(end, Ticks, (row.index + 1) * contents.width),
              COLUMN(low, int64_t, row.low),
              COLUMN(high, int64_t, row.high),
              COLUMN(last, int64_t, row.last),
              COLUMN(shared, int64_t, row.shared),
              COLUMN(mapped, int64_t, row.mapped),
              COLUMN(inherited, int64_t, row.inherited),
              COLUMN(own_shared, int64_t, row.own_shared),
              COLUMN(time, Ticks, row.moment.time),
              COLUMN(stack, Id, row.moment.running));
  log.replace("resident_holders", rows,
              COLUMN(bucket, uint16_t, row.bucket),
              COLUMN(kind, uint8_t, row.holder.kind),
              COLUMN(stack, Id, row.holder.stack),
              COLUMN(bytes, int64_t, row.holder.bytes),
              COLUMN(blocks, int32_t, row.holder.blocks),
              COLUMN(specimen, uint16_t, row.specimen));
  log.replace("specimens", specimens,
              COLUMN(size, int64_t, row->size),
              COLUMN(name, Text, row->info->name),
              COLUMN(dtype, Text, row->info->dtype),
              COLUMN(shape, Text, joined(row->info->shape)));
  log.replace("resident_lines", contents.lines,
              COLUMN(line, Id, row.line),
              COLUMN(net, int64_t, row.net),
              COLUMN(rise, int64_t, row.rise));
  log.replace("unsure_stacks", contents.unsure,
              COLUMN(stack, Id, row));
}

// They are copied first, since allocations wait for the lock.
void write_samples(LogWriter& log, StackProfile& profile) {
  std::optional<CollectorLock> lock(std::in_place);
  std::vector<SampleBuckets::Bucket> buckets = profile.samples.buckets();
  std::vector<NativeCount> native_counts = profile.native_counts;
  lock.reset();
  std::vector<Owned<const SampleBuckets::Entry*>> entries;
  for (size_t i = 0; i < buckets.size(); ++i) {
    for (const SampleBuckets::Entry& entry : buckets[i].entries) entries.push_back({i, &entry});
  }
  log.replace("buckets", buckets,
              COLUMN(start, Ticks, row.start),
              COLUMN(end, Ticks, row.end));
  log.replace("samples", entries,
              COLUMN(bucket, uint16_t, row.owner),
              COLUMN(stack, Id, row.item->stack),
              COLUMN(node, Id, row.item->node),
              COLUMN(state, uint8_t, row.item->state),
              COLUMN(samples, uint32_t, row.item->samples),
              COLUMN(time, Ticks, row.item->time),
              COLUMN(critical, Ticks, row.item->critical));
  log.replace("native_samples", native_counts,
              COLUMN(label, Id, row.label),
              COLUMN(number, int32_t, row.number),
              COLUMN(holds_gil, bool, row.holds_gil),
              COLUMN(library, Id, row.library),
              COLUMN(offset, int64_t, row.offset),
              COLUMN(count, int64_t, row.count));
  log.append("libraries", profile.libraries,
             COLUMN(path, Path, row));
  log.append("stacks", profile.stacks.entries,
             COLUMN(parent, Id, row.parent),
             COLUMN(label, Id, row.label),
             COLUMN(number, int32_t, row.number),
             COLUMN(line, Id, row.line ? row.line->id : 0),
             COLUMN(node, Id, row.node ? row.node->id : 0));
}

// A node's id counts from 0, which stands for all that is outside modules.
void write_modules(LogWriter& log, ModuleTotals& totals) {
  if (!totals.passes) return;
  struct MemoryRow {
    size_t node, device;
    bool backward;
    ModuleNode::Memory figures;
  };
  std::vector<MemoryRow> memory;
  std::lock_guard guard(totals.lock);
  for (size_t id = 0; id < totals.nodes.size(); ++id) {
    for (bool backward : {false, true}) {
      auto& devices = (backward ? totals.nodes[id].backward : totals.nodes[id].forward).memory;
      for (size_t device = 0; device < devices.size(); ++device) memory.push_back({id, device, backward, devices[device]});
    }
  }
  log.replace("module_passes", std::array{0},
              COLUMN(all, int64_t, totals.passes),
              COLUMN(timed, int64_t, totals.timed_passes),
              COLUMN(backward, int64_t, totals.backward_passes));
  log.replace("module_nodes", totals.nodes,
              COLUMN(parent, uint32_t, row.parent),
              COLUMN(row, uint32_t, row.row),
              COLUMN(calls, int64_t, row.calls),
              COLUMN(evaluation_calls, int64_t, row.evaluation_calls),
              COLUMN(evaluation, Ticks, row.evaluation_time),
              COLUMN(forward, Ticks, row.forward.time),
              COLUMN(forward_longest, Ticks, row.forward.ran ? row.forward.longest : -1),
              COLUMN(backward, Ticks, row.backward.time),
              COLUMN(backward_longest, Ticks, row.backward.ran ? row.backward.longest : -1),
              COLUMN(flops, int64_t, row.uncounted_products ? -1 : row.flops));
  log.replace("module_memory", memory,
              COLUMN(node, uint32_t, row.node),
              COLUMN(device, uint8_t, row.device),
              COLUMN(backward, bool, row.backward),
              COLUMN(allocated, int64_t, row.figures.allocated),
              COLUMN(net, int64_t, row.figures.net),
              COLUMN(peak, int64_t, row.figures.peak),
              COLUMN(rise, int64_t, row.figures.rise),
              COLUMN(reserved_peak, int64_t, row.figures.reserved_peak));
  log.replace("line_backward", totals.line_backward,
              COLUMN(line, Id, row.first),
              COLUMN(time, Ticks, row.second));
}

void write_step_spans(LogWriter& log, const char* name, const std::vector<StepSpan>& spans) {
  log.replace(name, spans,
              COLUMN(first, int64_t, row.first),
              COLUMN(steps, int64_t, row.count),
              COLUMN(start, Ticks, row.start),
              COLUMN(end, Ticks, row.end),
              COLUMN(other_stack, Id, row.other_stack),
              COLUMN(input, Ticks, row.spent[kInput]),
              COLUMN(forward, Ticks, row.spent[kForward]),
              COLUMN(backward, Ticks, row.spent[kBackward]),
              COLUMN(optimizer, Ticks, row.spent[kOptimizer]),
              COLUMN(communication, Ticks, row.spent[kCommunication]),
              COLUMN(other, Ticks, row.spent[kOther]),
              COLUMN(evaluation, Ticks, row.spent[kEvaluation]),
              COLUMN(checkpoint, Ticks, row.spent[kCheckpoint]),
              COLUMN(compile, Ticks, row.spent[kCompile]),
              COLUMN(evaluation_input, Ticks, row.spent[kEvaluationInput]),
              COLUMN(collecting, Ticks, row.spent[kCollecting]),
              COLUMN(samples, int64_t, row.spent[kSamples]));
}

void write_steps(LogWriter& log, Recording& recording) {
  std::optional<StepClock> loop = recording.training->main_loop(recording.stopped() ? recording.stopped_at.get() : now());
  if (!loop) return;
  const StepSeries& series = loop->series();
  log.replace("loop", std::array{0},
              COLUMN(sign, uint8_t, loop->sign()),
              COLUMN(number, int64_t, loop->number()),
              COLUMN(warm_up, int64_t, series.warm_up),
              COLUMN(evaluations, int64_t, loop->evaluations()),
              COLUMN(checkpoints, int64_t, loop->checkpoints()));
  write_step_spans(log, "loop_total", {{0, loop->number(), 0, 0, loop->tally()}});
  write_step_spans(log, "step_maxima", {{0, 1, 0, 0, series.most}});
  write_step_spans(log, "step_buckets", series.buckets);
  write_step_spans(log, "slowest_steps", series.slowest);
  log.replace("step_times", series.histogram,
              COLUMN(steps, int64_t, row.second.count),
              COLUMN(time, Ticks, row.second.time));
  for (auto [name, rows] : {std::pair{"other_stacks", &series.other_stacks},
                            {"checkpoint_stacks", &loop->checkpoint_stacks()}}) {
    log.replace(name, *rows,
                COLUMN(stack, Id, row.first),
                COLUMN(time, Ticks, row.second));
  }
}

void write_causes(LogWriter& log, StackProfile& profile) {
  std::optional<CollectorLock> lock(std::in_place);
  std::vector<OperandReadings::Reading> readings = profile.operands.readings;
  std::vector<EventLoopHolds::Row> holds = profile.event_loop_holds.rows;
  std::vector<CoreDemand> demands = profile.core_demands.rows;
  lock.reset();
  std::vector<Owned<const OperandReadings::Item*>> operands;
  for (size_t i = 0; i < readings.size(); ++i) {
    for (const OperandReadings::Item& item : readings[i].items) operands.push_back({i, &item});
  }
  log.replace("readings", readings,
              COLUMN(thread, int32_t, row.system_id),
              COLUMN(cpu_ns, int64_t, row.cpu_time),
              COLUMN(line, Id, row.line));
  log.replace("operands", operands,
              COLUMN(reading, uint16_t, row.owner),
              COLUMN(frame, uint8_t, row.item->frame),
              COLUMN(line, Id, row.item->line),
              COLUMN(type, uint16_t, row.item->type),  // 0 for an iterator
              COLUMN(address, uint32_t, row.item->address),
              COLUMN(has_amount, bool, row.item->amount.has_value()),
              COLUMN(amount, int64_t, row.item->amount.value_or(0)));
  log.append("operand_types", profile.operands.types,
             COLUMN(name, Path, row));
  log.replace("event_loop_holds", holds,
              COLUMN(stack, Id, row.stack),
              COLUMN(state, uint8_t, row.state),
              COLUMN(time, Ticks, row.time),
              COLUMN(longest, Ticks, row.longest),
              COLUMN(other_tasks, uint32_t, row.other_tasks));
  log.replace("core_demands", demands,
              COLUMN(start, Ticks, row.start),
              COLUMN(end, Ticks, row.end),
              COLUMN(threads, int32_t, row.threads),
              COLUMN(cpu_ns, int64_t, row.cpu_time),
              COLUMN(delay_ns, int64_t, row.run_delay),
              COLUMN(periods, int64_t, row.periods.all),
              COLUMN(throttled, int64_t, row.periods.throttled),
              COLUMN(quota, double, row.quota));
}

void write_totals(LogWriter& log, Recording& recording) {
  log.replace("metrics", recording.metric_totals,
              COLUMN(node, Id, row.node),
              COLUMN(metric, uint32_t, row.metric),
              STATS_COLUMNS(value, double, row.spread),
              COLUMN(weight, double, row.weight));
  log.replace("nodes", recording.nodes,
              COLUMN(parent, Id, row.parent),
              COLUMN(label, Id, row.label),
              COLUMN(scope, uint8_t, row.scope),
              COLUMN(count, int64_t, row.count),
              COLUMN(self, Ticks, row.self),
              COLUMN(overhead, Ticks, row.overhead),
              COLUMN(wait, Ticks, row.wait),
              STATS_COLUMNS(laps, Ticks, row.laps));
  log.replace("lines", recording.lines,
              COLUMN(function, Id, row.function),
              COLUMN(number, int32_t, row.number),
              COLUMN(hits, int64_t, row.hits),
              COLUMN(time, Ticks, row.time),
              COLUMN(overhead, Ticks, row.overhead),
              COLUMN(self_correction, Ticks, row.self_correction),
              COLUMN(self_overhead_correction, Ticks, row.self_overhead_correction),
              COLUMN(wait, Ticks, row.wait));
  log.replace("functions", recording.functions,
              COLUMN(label, Id, row.label),
              COLUMN(source, Id, row.source),
              COLUMN(first_line, int32_t, row.first_line),
              COLUMN(last_line, int32_t, row.last_line),
              COLUMN(calls, int64_t, row.calls),
              COLUMN(time, Ticks, row.time),
              COLUMN(overhead, Ticks, row.overhead));
}

void write_names(LogWriter& log, Recording& recording, bool with_texts) {
  log.append("sources", recording.sources,
             COLUMN(path, Path, row.path),
             COLUMN(found, bool, row.found),
             COLUMN(size, uint32_t, row.text.size()),
             COLUMN(checksum, uint32_t, with_texts ? 0 : crc32(row.text)),
             COLUMN(content, Bytes, with_texts ? std::string_view(row.text) : ""));
  log.append("labels", recording.labels,
             COLUMN(kind, uint8_t, row.kind),
             COLUMN(category, uint8_t, row.category),
             COLUMN(library, bool, row.library),
             COLUMN(line, int32_t, row.line),
             COLUMN(name, Text, row.name),
             COLUMN(file, Path, row.file));
}

// A later row replaces an earlier one with the same key.
void write_facts(LogWriter& log, Recording& recording, uint64_t& written_version) {
  std::vector<std::pair<Text, Text>> changed;
  {
    std::lock_guard guard(recording.structure);
    for (auto& [key, fact] : recording.facts) {
      if (fact.version > written_version) changed.emplace_back(key, fact.value);
    }
    written_version = recording.fact_version;
  }
  log.append("metadata", changed,
             COLUMN(key, Text, row.first),
             COLUMN(value, Bytes, row.second));
}

// clang-format on

}  // namespace

// Whatever is referred to is read after what refers to it, so that no id is newer than its table.
size_t write_checkpoint(Recording& recording, LogCursor& cursor, Sink& sink, bool with_texts) {
  LogWriter log(cursor, sink);
  write_events(log, recording);
  write_native_calls(log, recording);
  write_operators(log, recording);
  write_modules(log, *recording.modules);
  write_failures(log, recording);
  write_summary(log, recording);
  write_threads(log, recording);
  write_memory(log, recording);
  if (recording.tracker) write_devices(log, *recording.tracker);
  if (recording.stacks) write_positions(log, *recording.stacks, recording.other_process);
  if (recording.stacks && recording.stacks->resident) write_resident(log, *recording.stacks->resident);
  if (recording.training) write_steps(log, recording);
  if (recording.stacks) write_causes(log, *recording.stacks);
  if (recording.stacks) write_samples(log, *recording.stacks);
  write_totals(log, recording);
  write_names(log, recording, with_texts);
  write_facts(log, recording, cursor.fact_version);
  return log.commit();
}

void write_texts(Recording& recording, LogCursor& cursor, Sink& sink) {
  LogWriter log(cursor, sink);
  log.append("texts", recording.sources, PROFLENS_COLUMN(content, Bytes, row.text));
  log.commit();
}

}  // namespace proflens

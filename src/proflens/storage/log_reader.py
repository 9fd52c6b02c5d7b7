"""One process's log, as tables."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.model.builder import TABLE_TYPES, Builder
from proflens.model.tables import Tables
from proflens.storage import log_calls, log_format, log_lines, log_memory, log_modules, log_native
from proflens.storage.log_causes import read_causes
from proflens.storage.log_context import LogContext
from proflens.storage.log_kept_objects import with_kept_objects
from proflens.storage.log_operators import read_operators
from proflens.storage.log_positions import read_positions
from proflens.storage.log_processes import Logged
from proflens.storage.log_resident import read_resident
from proflens.storage.log_samples import LogSamples
from proflens.storage.log_steps import read_steps
from proflens.storage.log_texts import Texts
from proflens.storage.log_tracing_effects import copied_strings
from proflens.storage.log_waits import read_waits
from proflens.storage.profile_checks import check_references


def read_log(data: bytes | bytearray) -> Tables:
    return read_logged(data).tables


@np.errstate(invalid="raise", over="raise")  # only nonsense gets that far, and it then counts as damage
def read_logged(data: bytes | bytearray, texts: Texts | None = None) -> Logged:
    try:
        log = log_format.decode(data)
        context = LogContext(log, texts or Texts(), process=0)
        sampled = LogSamples(context)
        waits = read_waits(context, sampled) if log.count("samples") else None
        called, steps = log_native.libraries_called(log), int(log.column("loop", "number").sum())
        tables = _tables(context, sampled)
        check_references(tables)
        return Logged(with_kept_objects(tables), log.metadata, called, waits, steps)
    except (*log_format.DAMAGE, msgspec.ValidationError) as error:
        raise ProflensError(f"it is damaged ({error})") from None


def _tables(context: LogContext, sampled: LogSamples) -> Tables:
    builder, log = Builder(), context.log
    native = log_native.read_rows(context)
    builder.add_process(**_process_fields(context), waiting_ns=log_native.waiting_time(native))
    line_rows = list(log_lines.read_lines(context, sampled))
    builder.extend(line_rows)
    calls = list(log_calls.read_calls(context, sampled, native))
    builder.extend(calls)
    if log.count("samples") or (log.count("resident") and log.count("stacks")):
        builder.add(sampled.stacks.stream([call.id for call in calls]))
    if log.count("samples"):
        builder.extend([sampled.stream(), *sampled.native_times])
        builder.extend(read_positions(context, sampled.stacks, native))
        builder.extend(read_causes(context))
    builder.extend(read_resident(context, sampled.stacks))
    builder.extend(log_native.read_collectives(context, native))
    builder.extend(log_calls.read_timeline(context))
    builder.extend(log_memory.read_memory(context))
    builder.extend(log_modules.read_modules(context))
    builder.extend(log_modules.read_model_uses(context))
    builder.extend(read_operators(context))
    builder.extend(read_steps(context))
    builder.extend(log_memory.read_failures(context))
    for table, rows in log.metadata.get("rows", {}).items():
        builder.extend(
            msgspec.convert(row | {"process": context.process}, TABLE_TYPES[table]) for row in rows
        )
    for sentence in (*_notices(context), *copied_strings(context, line_rows)):
        builder.notice(sentence)
    return builder.build()


def _process_fields(context: LogContext) -> dict[str, Any]:
    summary = context.summary
    last_file, last_line = context.place(context.last_line())
    return dict(context.log.metadata["process"]) | {
        "measures": tuple(context.measures),
        "wall_ns": context.wall_ns,
        "overhead_ns": min(context.ns(summary.overhead), context.wall_ns),
        "cpu_ns": summary.cpu_ns,
        "cores": summary.cores or None,
        "samples": summary.ticks if context.has_sampler else None,
        "peak_rss": summary.peak_rss or None,  # from outside it would be that of the time before too
        "arena_refills": summary.arena_refills,
        "complete": bool(summary.stopped),
        "last_file": last_file,
        "last_line": last_line,
    }


def _notices(context: LogContext) -> Iterator[str]:
    metadata, summary = context.log.metadata, context.summary
    yield from metadata.get("notices", {}).values()
    has_gpu = any(device != "cpu" for device in context.devices.values())
    if "without_gpu" in metadata and not has_gpu and metadata["process"]["role"] == "main":
        yield metadata["without_gpu"]
    if summary.calls_past_node_cap:
        yield (notices.CALL_TREE_FULL(calls=summary.calls_past_node_cap))
    if summary.calls_past_event_cap:
        yield (notices.TIMELINE_FULL(calls=summary.calls_past_event_cap))
    if summary.dropped_memory_events:
        yield (notices.MEMORY_EVENTS_DROPPED(events=summary.dropped_memory_events))

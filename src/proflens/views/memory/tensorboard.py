"""The curve, events and statistics of memory, in the shapes and units of torch_tb_profiler.

Devices are `CPU`, `GPU0`, ... A window includes both ends, and a time outside it is None. With step points, n
events give 2n - 1 rows. A free counts for the operator that runs at the free.

The curve of a trace is exact; without totals (torch 1.9) it is the running sum, and `metadata["relative"]` is
true. That of a snapshot is in requested bytes, and one point without a history. A recording has the lowest,
highest and last level of each bucket (`metadata` has `bucketed` and `bucket_width`), and with `timeline` each
event too. Its `Calls` are those of the whole run; a snapshot has none.

These differ from the plugin on purpose:
- `metadata["totals"]` holds each GPU's capacity, and a missing reserved total is None.
- The curve is never thinned, and times are whole nanoseconds rather than differences of floats.
- `Calls` includes calls inside operators that have no memory event.
- Each device has its own addresses. A window also lists the blocks that live through it, and names the
  operator of a block that was allocated before it.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from proflens.analysis.memory.allocations import Window, blocks_in, operator_memory, owner_names
from proflens.analysis.memory.curves import Curve, curve_of, devices_with_curves
from proflens.analysis.processes import only_rank
from proflens.base.errors import ProflensError
from proflens.model.rows import Process
from proflens.model.streams import ABSENT, Column, MemoryEvents
from proflens.model.tables import Tables
from proflens.views.memory import why_no_memory


class _Unit(NamedTuple):
    name: str
    factor: float  # from microseconds or bytes
    aliases: tuple[str, ...]


_TIMES = (
    _Unit("us", 1.0, ("micro", "microsecond")),
    _Unit("ms", 1e-3, ("milli", "millisecond")),
    _Unit("s", 1e-6, ("second", "")),
)
_SIZES = tuple(_Unit(f"{prefix}B", 1024.0**-n, (prefix,)) for n, prefix in enumerate(("", "K", "M", "G")))


def curve(
    tables: Tables, time_metric: str, memory_metric: str, steps: bool, rank: int | None
) -> dict[str, Any]:
    time, size = _unit(_TIMES, time_metric, "time_metric"), _unit(_SIZES, memory_metric, "memory_metric")
    process, devices = _choose(tables, rank)
    curves = {_name(d): found for d in devices if (found := curve_of(tables, process.id, d))}
    first_ns = _first_ns(process)
    return {
        "metadata": {
            "default_device": _default_device(curves),
            "devices": sorted(curves),
            "peaks": {
                name: f"Peak Memory Usage: {max(int(found.allocated.max()), 0) * size.factor:.1f}{size.name}"
                for name, found in curves.items()
            },
            "totals": {
                _name(device.device): device.capacity * size.factor
                for device in tables.devices
                if device.process == process.id and device.device in devices and device.device != "cpu"
                if device.capacity
            },
            "first_ts": first_ns / 1000 if first_ns % 1000 else first_ns // 1000,
            "time_metric": time.name,
            "memory_metric": size.name,
            "time_factor": time.factor,
            "memory_factor": size.factor,
            # Only a curve that is not exact has more keys than the plugin's.
            **({"relative": True} if any(found.relative for found in curves.values()) else {}),
            **_bucketing(curves.values(), time),
        },
        "columns": [
            _column(f"Time ({time.name})", "Since the profile began."),
            _column(f"Allocated ({size.name})", "In use."),
            _column(f"Reserved ({size.name})", "Held by the allocator, in use or not."),
        ],
        "rows": {name: _points(found, time, size, steps) for name, found in curves.items()},
    }


def events(
    tables: Tables, start_ts: Any, end_ts: Any, time_metric: str, memory_metric: str, rank: int | None
) -> dict[str, Any]:
    time, size = _unit(_TIMES, time_metric, "time_metric"), _unit(_SIZES, memory_metric, "memory_metric")
    streams, window = _events_and_window(tables, start_ts, end_ts, rank)
    rows = {}
    for stream in streams:
        blocks = blocks_in(stream, window)
        whole = (blocks.allocated_ns != ABSENT) & (blocks.released_ns != ABSENT)
        lasted = np.where(whole, blocks.released_ns - blocks.allocated_ns, ABSENT)
        times = (_scaled(ns, time, 1000) for ns in (blocks.allocated_ns, blocks.released_ns, lasted))
        names = owner_names(tables, stream, blocks.allocation)
        found = zip(names, _scaled(blocks.bytes, size), *times, strict=True)
        if names:
            rows[_name(stream.device)] = [
                [name or "<unknown>", *map(_rounded, rest)] for name, *rest in found
            ]
    return {
        "metadata": {"title": "Memory Events", "default_device": _default_device(rows)},
        "columns": [
            _column("Operator", "What allocated the block.", "string"),
            _column(f"Size ({size.name})", "Of the block."),
            _column(f"Allocation Time ({time.name})", "Empty if it was allocated before the window."),
            _column(f"Release Time ({time.name})", "Empty if it outlived the window."),
            _column(f"Duration ({time.name})", "From allocation to release."),
        ],
        "rows": rows,
    }


def stats(tables: Tables, start_ts: Any, end_ts: Any, memory_metric: str, rank: int | None) -> dict[str, Any]:
    size = _unit(_SIZES, memory_metric, "memory_metric")
    streams, window = _events_and_window(tables, start_ts, end_ts, rank)
    rows = {}
    for stream in streams:
        if operators := operator_memory(tables, stream, window):
            rows[_name(stream.device)] = [
                [
                    *(row.name, row.calls),
                    *(_rounded(amount * size.factor) for amount in (row.net, row.self_net)),
                    *(row.blocks, row.self_blocks),
                    *(_rounded(amount * size.factor) for amount in (row.allocated, row.self_allocated)),
                ]
                for row in operators
            ]
    figures = {
        f"Size Increase ({size.name})": "Allocated minus freed",
        "Allocation Count": "Blocks allocated",
        f"Allocation Size ({size.name})": "Bytes allocated",
    }
    columns = [_column("Operator Name", "", "string"), _column("Calls", "Also those that allocated nothing.")]
    for name, meaning in figures.items():
        columns += [
            _column(name, f"{meaning}, with callees."),
            _column(f"Self {name}", f"{meaning}, by itself."),
        ]
    return {
        "metadata": {
            "title": "Memory View",
            "default_device": _default_device(rows),
            "search": "Operator Name",
            "sort": f"Self Size Increase ({size.name})",
        },
        "columns": columns,
        "rows": rows,
    }


def _choose(tables: Tables, rank: int | None) -> tuple[Process, list[str]]:
    """The main process of the lowest rank that has memory, and its devices."""
    tables = tables if rank is None else only_rank(tables, rank)
    keys = devices_with_curves(tables)
    measured = {process for process, _ in keys}
    if not measured:
        raise ProflensError(why_no_memory(tables))
    process = min(
        (p for p in tables.processes if p.id in measured), key=lambda p: (p.role != "main", p.rank or 0)
    )
    return process, [device for owner, device in keys if owner == process.id]


def _events_and_window(
    tables: Tables, start_ts: Any, end_ts: Any, rank: int | None
) -> tuple[list[MemoryEvents], Window]:
    process, _ = _choose(tables, rank)
    streams = [stream for stream in tables.memory_events if stream.process == process.id]
    if not streams:
        raise ProflensError(
            "this profile has no memory events: record with timeline=True, or `run --timeline`"
        )
    whole, first_ns = Window(), _first_ns(process)

    def since_start(ts: Any, name: str, default: int) -> int:
        if ts is None:
            return default
        if not isinstance(ts, Real) or ts != ts:
            raise ProflensError(f"{name} must be a number of microseconds, like first_ts, not {ts!r:.40}")
        exact = Fraction(min(max(float(ts), -1e18), 1e18))  # times 1000, a float would be rounded
        return min(max(round(exact * 1000) - first_ns, whole.start_ns), whole.end_ns)

    window = Window(
        since_start(start_ts, "start_ts", whole.start_ns), since_start(end_ts, "end_ts", whole.end_ns)
    )
    if window.start_ns > window.end_ns:
        raise ProflensError(f"start_ts ({start_ts}) is after end_ts ({end_ts})")
    return streams, window


def _first_ns(process: Process) -> int:
    return (process.started_ns or 0) - process.clock_base_ns


def _unit(units: tuple[_Unit, ...], spelling: str, argument: str) -> _Unit:
    for unit in units:
        if spelling in (unit.name, *unit.aliases):
            return unit
    raise ProflensError(
        f"unknown {argument} {spelling!r}; choose from {', '.join(unit.name for unit in units)}"
    )


def _name(device: str) -> str:
    return device.replace("cuda:", "GPU").replace(":", "").upper()


def _default_device(names: Iterable[str]) -> str:
    return min(names, key=lambda name: (not name.startswith("GPU"), name == "CPU", name), default="CPU")


def _column(name: str, tooltip: str, type: str = "number") -> dict[str, str]:
    return {"name": name, "type": type, "tooltip": tooltip}


def _bucketing(curves: Iterable[Curve], time: _Unit) -> dict[str, Any]:
    width = max(found.bucket_ns or 0 for found in curves)
    return {"bucketed": True, "bucket_width": width / 1000 * time.factor} if width else {}


def _points(found: Curve, time: _Unit, size: _Unit, steps: bool) -> list[list[float | None]]:
    times, allocated, reserved = found.time_ns, found.allocated, found.reserved
    if steps:  # before each point, one with its time and the previous levels
        times, allocated, reserved = times.repeat(2)[1:], allocated.repeat(2)[:-1], reserved.repeat(2)[:-1]
    columns = _scaled(times, time, 1000), _scaled(allocated, size), _scaled(reserved, size)
    return [list(point) for point in zip(*columns, strict=True)]


def _scaled(column: Column, unit: _Unit, per: int = 1) -> list[float | None]:
    values = (column / per * unit.factor).astype(object)
    values[column == ABSENT] = None
    return list(values)


def _rounded(value: float | None) -> float | None:
    """Two decimals, or one digit of a smaller number."""
    if not value:
        return value
    return round(value, max(2, -math.floor(math.log10(abs(value)))))

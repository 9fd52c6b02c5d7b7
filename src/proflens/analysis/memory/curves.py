"""Memory over time, from events where there are any and from buckets elsewhere."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from proflens.analysis.memory.peaks import NEGLIGIBLE, device_order, peak_of
from proflens.model.resident import ResidentLevels
from proflens.model.rows import Peak
from proflens.model.streams import ABSENT, Column, MemoryBuckets, MemoryEvents
from proflens.model.tables import Tables


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """Each point holds until the next. There is at least one."""

    process: int
    device: str
    time_ns: Column
    allocated: Column
    reserved: Column  # ABSENT where not measured
    relative: bool = False
    resident: bool = False  # `allocated` is then the resident size
    bucket_ns: int | None = None  # how far a point may be from its true time; None if it is exact

    @property
    def has_reserved(self) -> bool:
        return bool(self.reserved.max() > 0)

    def only(self, rows: Column | slice) -> "Curve":
        return replace(
            self, time_ns=self.time_ns[rows], allocated=self.allocated[rows], reserved=self.reserved[rows]
        )


def devices_with_curves(tables: Tables) -> list[tuple[int, str]]:
    keys = {(events.process, events.device) for events in tables.memory_events if len(events.time_ns)}
    keys |= {(found.process, found.device) for found in tables.memory_buckets if len(found.start_ns)}
    return sorted(keys, key=lambda key: (key[0], device_order(key[1])))


def curve_of(tables: Tables, process: int, device: str) -> Curve | None:
    key = process, device
    events = next((e for e in tables.memory_events if (e.process, e.device) == key and len(e.time_ns)), None)
    buckets = next((b for b in tables.memory_buckets if (b.process, b.device) == key and len(b.low)), None)
    if events is None:
        return _from_buckets(buckets) if buckets else None
    curve = _from_events(events)
    return _with_small_blocks(curve, buckets, peak_of(tables, process, device)) if buckets else curve


def resident_curve(levels: ResidentLevels) -> Curve:
    width_ns = int(levels.end_ns[-1] - levels.start_ns[-1])
    buckets = MemoryBuckets(
        process=levels.process,
        device="cpu",
        width_ns=width_ns,
        start_ns=levels.start_ns,
        low=levels.low,
        high=levels.high,
        last=levels.last,
        reserved=np.full_like(levels.high, ABSENT),
    )
    return replace(_from_buckets(buckets), resident=True)


def leading_curves(tables: Tables) -> list[Curve]:
    """For each device, the curve of the process that peaked highest; main processes go before workers."""
    heights = {(peak.process, peak.device): peak.bytes for peak in tables.peaks}
    mains = {process.id for process in tables.processes if process.role == "main"}
    chosen: dict[str, int] = {}
    for key in sorted(devices_with_curves(tables), key=lambda k: (k[0] not in mains, -heights.get(k, 0))):
        chosen.setdefault(key[1], key[0])
    curves = (curve_of(tables, chosen[device], device) for device in sorted(chosen, key=device_order))
    return [curve for curve in curves if curve]


def notable(curves: list[Curve]) -> list[Curve]:
    """Without the likes of the few bytes that a GPU job allocates on the CPU."""
    highest = max((int(curve.allocated.max()) for curve in curves), default=0)
    return [curve for curve in curves if highest <= 0 or curve.allocated.max() >= highest * NEGLIGIBLE]


def thinned(curve: Curve, stretches: int) -> Curve:
    """Keeps the lowest, highest and last point of each of so many equal stretches of time."""
    time = curve.time_ns
    if len(time) <= 4 * stretches:
        return curve
    edges = np.searchsorted(time, np.linspace(time[0], time[-1], stretches + 1)[1:-1].astype(np.int64))
    bounds = np.unique(np.r_[0, edges, len(time)]).tolist()
    kept = {0}
    for first, last in pairwise(bounds):
        kept.add(last - 1)
        for column in (curve.allocated[first:last], curve.reserved[first:last]):
            kept.update((first + int(column.argmin()), first + int(column.argmax())))
    return curve.only(np.array(sorted(kept)))


def _from_events(events: MemoryEvents) -> Curve:
    return Curve(
        process=events.process,
        device=events.device,
        time_ns=events.time_ns,
        allocated=events.allocated,
        reserved=events.reserved,
        relative=events.relative,
    ).only(slice(max(events.inherited - 1, 0), None))


def _from_buckets(buckets: MemoryBuckets) -> Curve:
    """Up to three points a bucket. Their order is not known: the extreme nearer the end goes last."""
    rose = buckets.high - buckets.last <= buckets.last - buckets.low
    first, second = np.where(rose, buckets.low, buckets.high), np.where(rose, buckets.high, buckets.low)
    levels = np.stack([first, second, buckets.last], axis=1)
    changes = np.ones(levels.shape, bool)
    changes[:, 1:] = levels[:, 1:] != levels[:, :-1]
    return Curve(
        process=buckets.process,
        device=buckets.device,
        time_ns=(buckets.start_ns[:, None] + np.arange(3) * buckets.width_ns // 3)[changes],
        allocated=levels[changes],
        reserved=np.repeat(buckets.reserved, changes.sum(axis=1)),
        bucket_ns=buckets.width_ns,
    )


def _with_small_blocks(curve: Curve, buckets: MemoryBuckets, peak: Peak | None) -> Curve:
    """A recording has no events for small blocks. Buckets without an event show them, and so may the peak."""
    rough = _from_buckets(buckets)
    begins = buckets.start_ns[np.searchsorted(buckets.start_ns, rough.time_ns, "right") - 1]
    before, until = (np.searchsorted(curve.time_ns, edge) for edge in (begins, begins + buckets.width_ns))
    rough = rough.only(np.flatnonzero(before == until))
    points = [np.stack([part.time_ns, part.allocated, part.reserved]) for part in (curve, rough)]
    if peak and peak.at_ns is not None and peak.bytes > curve.allocated.max():
        points.append(np.array([[peak.at_ns], [peak.bytes], [peak.reserved_peak or ABSENT]]))
    time, allocated, reserved = np.concatenate(points, axis=1)
    merged = replace(curve, time_ns=time, allocated=allocated, reserved=reserved)
    return merged.only(np.argsort(time, kind="stable"))

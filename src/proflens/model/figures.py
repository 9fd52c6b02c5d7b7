"""Arithmetic on figures that may not have been measured, and on spreads of samples."""

import math
from collections.abc import Iterable

from proflens.model.rows import Call, Function, Line, Stats


def total(values: Iterable[int | None]) -> int | None:
    """The sum of what was measured; None if nothing was."""
    measured = [value for value in values if value is not None]
    return sum(measured) if measured else None


def net(time_ns: int | None, overhead_ns: int | None) -> int | None:
    """A time without the profiler's part, whose estimate can overshoot."""
    if time_ns is None:
        return None
    rest = time_ns - overhead_ns if overhead_ns else time_ns
    return rest if rest > 0 else 0  # `max` is slow, and a large tree asks a million times


def net_time(row: Line | Function | Call) -> int | None:
    return net(row.time_ns, row.overhead_ns)


def pooled(spreads: Iterable[Stats | None]) -> Stats | None:
    known = [spread for spread in spreads if spread is not None]
    sampled = [spread for spread in known if spread.samples]
    if not sampled:
        return known[0] if known else None
    return Stats(
        samples=sum(spread.samples for spread in sampled),
        sum=sum(spread.sum for spread in sampled),
        min=min(spread.min for spread in sampled),
        max=max(spread.max for spread in sampled),
        squares=sum(spread.squares for spread in sampled),
        unit=sampled[0].unit,
        weight=sum(map(_weight, sampled)) if any(spread.weight for spread in sampled) else None,
    )


def _weight(spread: Stats) -> float:
    return spread.weight or spread.samples


def mean(spread: Stats) -> float:
    return spread.sum / _weight(spread)


def overall(spread: Stats) -> float:
    """The figure for all samples together: their sum or, for a rate or a level, their mean."""
    return mean(spread) if spread.weight else spread.sum


def deviation(spread: Stats) -> float:
    """The sample standard deviation; 0 for one sample."""
    if spread.samples < 2:
        return 0.0
    variance = (spread.squares - spread.sum * mean(spread)) / _weight(spread)
    variance *= spread.samples / (spread.samples - 1)
    return math.sqrt(max(variance, 0.0)) if math.isfinite(variance) else math.nan

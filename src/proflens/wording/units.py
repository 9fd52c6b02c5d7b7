"""Numbers as people read them: three digits and a unit."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Unit(NamedTuple):
    name: str
    factor: int
    least: float  # the smallest amount that is written in it


def _ladder(names: str, step: int, first: int = 1) -> list[Unit]:
    """Each takes over where the one before would need a fourth digit."""
    return [
        Unit(name, first * step**n, 999.5 * first * step ** (n - 1)) for n, name in enumerate(names.split())
    ]


# The HTML page gets these with its data, and has no such constants of its own.
TIMES = (*_ladder("ns us ms s", 1000), Unit("min", 60 * 10**9, 999.5e9), Unit("h", 3600 * 10**9, 3600e9))
SIZES = _ladder("B KiB MiB GiB TiB PiB", 1024)
COUNTS = _ladder("M G T", 1000, first=10**6)
DECIMALS = (99.95, 9.995)  # a figure has a decimal for each of these that it is below
WHOLE_SHARE = 0.9995


def duration(ns: float) -> str:
    return _scaled(ns, TIMES)


def size(amount: float) -> str:
    return _scaled(amount, SIZES)


def change(amount: float) -> str:
    return f"+{size(amount)}" if amount > 0 else size(amount)


def count(number: int) -> str:
    return f"{number:,}" if abs(number) < COUNTS[0].factor else _scaled(number, COUNTS).replace(" ", "")


def share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= WHOLE_SHARE else f"{fraction:.1%}"


def part_of_work(ns: float, fraction: float) -> str:
    """Of the work, since imports and waiting for a core are not part of the whole."""
    return f"{duration(ns)}, {fraction:.0%} of the work"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def digits(value: float) -> str:
    magnitude = abs(value)
    if not math.isfinite(value) or 0 < magnitude < 0.1:
        return f"{value:.3g}"
    return f"{value:,.{sum(magnitude < limit for limit in DECIMALS)}f}"


def _scaled(value: float, ladder: Sequence[Unit]) -> str:
    name, factor, _ = next((unit for unit in reversed(ladder) if abs(value) >= unit.least), ladder[0])
    return f"{value:.0f} {name}" if factor == 1 else f"{digits(value / factor)} {name}"

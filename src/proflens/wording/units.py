"""Numbers as people read them: three digits and a unit."""

import math
from collections.abc import Sequence

_TIMES = (("ns", 1), ("us", 10**3), ("ms", 10**6), ("s", 10**9))
_SIZES = tuple((name, 1024**n) for n, name in enumerate(("B", "KiB", "MiB", "GiB", "TiB", "PiB")))
_COUNTS = (("M", 10**6), ("G", 10**9), ("T", 10**12))


def duration(ns: float) -> str:
    if abs(ns) >= 3600e9:
        return f"{digits(ns / 3600e9)} h"
    if abs(ns) >= 999.5e9:
        return f"{digits(ns / 60e9)} min"
    return _scaled(ns, _TIMES)


def size(amount: float) -> str:
    return _scaled(amount, _SIZES)


def change(amount: float) -> str:
    return f"+{size(amount)}" if amount > 0 else size(amount)


def count(number: int) -> str:
    return f"{number:,}" if abs(number) < 10**6 else _scaled(number, _COUNTS).replace(" ", "")


def share(fraction: float) -> str:
    return f"{fraction:.0%}" if fraction >= 0.9995 else f"{fraction:.1%}"


def part_of_run(ns: float, fraction: float) -> str:
    return f"{duration(ns)}, {fraction:.0%} of the run"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def digits(value: float) -> str:
    magnitude = abs(value)
    if not math.isfinite(value) or 0 < magnitude < 0.1:
        return f"{value:.3g}"
    return f"{value:,.{2 if magnitude < 9.995 else 1 if magnitude < 99.95 else 0}f}"


def _scaled(value: float, steps: Sequence[tuple[str, int]]) -> str:
    unit, factor = next((step for step in steps if abs(value) < 999.5 * step[1]), steps[-1])
    return f"{value:.0f} {unit}" if factor == 1 else f"{digits(value / factor)} {unit}"

"""A memory curve in characters."""

import numpy as np

from proflens.analysis.memory.curves import Curve
from proflens.model.streams import Column
from proflens.wording import units

_HEIGHT = 10
_DIGITS = 16
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def draw(curve: Curve, width: int, ascii_only: bool, name: str | None = None) -> list[str]:
    """Each column shows the highest level of its stretch of time, so no peak is lost."""
    fills, line, axis, corner, mark = (" ...::::#", "-", "|", "+", "^") if ascii_only else (_EIGHTHS, *"─│└▲")
    bottom = min(int(curve.allocated.min()), 0)
    top = max(int(curve.allocated.max()), int(curve.reserved.max()), bottom + 1)
    labels = {_HEIGHT - 1: units.size(top), _HEIGHT // 2 - 1: units.size((top + bottom) / 2)}
    margin = max(map(len, (*labels.values(), units.size(bottom))))
    columns = max(width - margin - 2, 10)
    start = min(int(curve.time_ns[0]), 0)
    span = max(int(curve.time_ns[-1]) - start, 1)
    column = np.minimum(((curve.time_ns - start) / span * columns).astype(np.int64), columns - 1)

    def eighths(levels: Column) -> list[int]:
        highest = _highest(column, np.maximum(levels, bottom), columns, bottom)
        return [int(n) for n in np.ceil((highest - bottom) / (top - bottom) * 8 * _HEIGHT)]

    allocated, reserved = (
        eighths(curve.allocated),
        eighths(curve.reserved if curve.has_reserved else column * 0 + bottom),
    )
    rows = []
    for row in reversed(range(_HEIGHT)):
        cells = (
            fills[min(used - 8 * row, 8)] if used > 8 * row else line if 0 < held - 8 * row <= 8 else " "
            for used, held in zip(allocated, reserved, strict=True)
        )
        rows.append(f"{labels.get(row, ''):>{margin}} {axis}{''.join(cells)}")
    at_peak = int(column[curve.allocated.argmax()])
    rows.append(
        f"{units.size(bottom):>{margin}} {corner}{line * at_peak}{mark}{line * (columns - at_peak - 1)}"
    )
    name = name or ("resident" if curve.resident else "allocated")
    legend = f"{fills[8]} {name}  " + (f"{line} reserved  " if curve.has_reserved else "") + f"{mark} peak"
    first, last = "0", units.duration(span)
    rows.append(f"{'':{margin + 1}}{first}{legend:^{columns + 1 - len(first) - len(last)}}{last}")
    return rows


def sparkline(time_ns: Column, levels: Column, end_ns: int) -> str:
    """A digit for each stretch of the run: its highest level, where 9 is the highest of all."""
    column = np.minimum(time_ns * _DIGITS // max(end_ns, 1), _DIGITS - 1)
    highest = _highest(column, levels, _DIGITS, 0)
    return "".join(str(round(9 * level / highest.max())) if level else "." for level in highest.tolist())


def _highest(column: Column, levels: Column, columns: int, bottom: int) -> Column:
    before = np.searchsorted(column, np.arange(columns)) - 1  # the level that a column starts with
    highest: Column = np.where(before >= 0, levels[before], bottom)
    np.maximum.at(highest, column, levels)
    return highest

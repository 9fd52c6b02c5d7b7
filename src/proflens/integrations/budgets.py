"""Memory budgets for tests: reading them, and saying where one was broken."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from proflens.base.errors import ProflensError

if TYPE_CHECKING:
    from proflens.model.tables import Tables

_QUANTITIES = ("peak", "allocated")
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b\s*", re.IGNORECASE)
_CULPRITS = 5
_SMALL_SHARE = 0.01


def parse(positional: Sequence[object], named: Mapping[str, object]) -> dict[str, int]:
    if positional or not named:
        raise ProflensError('name a budget, as in peak="200 MiB" or allocated="1 GiB"')
    for name in named.keys() - _QUANTITIES:
        raise ProflensError(f"unknown budget {name!r}; choose from {', '.join(_QUANTITIES)}")
    return {name: _bytes(name, value) for name, value in named.items()}


def _bytes(name: str, value: object) -> int:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**63:
        return int(value)
    found = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if not found:
        raise ProflensError(
            f'{name}={value!r} is not a size; write bytes as a number, or text like "200 MiB"'
        )
    power = "kmgt".index(found[2].lower()) + 1 if found[2] else 0
    return round(float(found[1]) * int((1024 if found[3] else 1000) ** power))


def excess(tables: Tables, budget: Mapping[str, int]) -> str:
    """Empty if every device kept within the budget. The figures are those that `diff` gates on."""
    from proflens.analysis.diff.totals import run_figures
    from proflens.wording import labels, units

    lines = []
    figures = run_figures(tables) if budget else {}
    for name, limit in budget.items():
        measured = {key: size for key, size in figures.items() if key.partition(":")[0] == name}
        if not measured:
            lines.append(" ".join([f"The budget for {name} cannot be checked.", *tables.notices]))
        for key, size in measured.items():
            if size > limit:
                device = key.partition(":")[2] or "cpu"
                lines.append(
                    f"{labels.device_name(device)} {name} is {units.size(size)}, "
                    f"{units.size(size - limit)} over the budget of {units.size(limit)}."
                )
                lines += _culprits(tables, name, device, size)
    return "\n".join(lines)


def _culprits(tables: Tables, quantity: str, device: str, whole: int) -> Iterator[str]:
    from proflens.analysis.diff.untracked import untracked_peak
    from proflens.analysis.memory.peaks import blocks_at, highest_peaks
    from proflens.reporters.escaping import visible
    from proflens.views.sources import Sources
    from proflens.wording import units

    sizes: list[tuple[str | None, int | None, int]]
    if quantity == "peak" and device == "cpu" and (untracked := untracked_peak(tables)):
        heading = "Resident at the peak, by the line that took it:"
        sizes = [(h.file, h.line, h.bytes) for h in untracked.moment.holders if h.file and h.kind != "free"]
    elif quantity == "peak":
        heading = "Alive at the peak, by the line that allocated it:"
        sizes = [(b.file, b.line, b.bytes) for b in blocks_at(tables, highest_peaks(tables.peaks)[device])]
    else:
        heading = "Allocated by line, callees included:"
        sizes = [(r.file, r.line, r.memory[device].allocated) for r in tables.lines if device in r.memory]
    by_line: dict[tuple[str | None, int | None], int] = {}
    for file, line, size in sizes:
        by_line[file, line] = by_line.get((file, line), 0) + size
    largest = sorted(by_line.items(), key=lambda item: -item[1])[:_CULPRITS]
    sources = Sources(tables)
    for position, (place, size) in enumerate(item for item in largest if item[1] >= _SMALL_SHARE * whole):
        if not position:
            yield heading
        where, source = sources.place(*place) or "(no line of yours)", (sources.line(*place) or "").strip()
        yield visible(f"{units.size(size):>10}  {where}  {source:.100}".rstrip(), "utf-8")

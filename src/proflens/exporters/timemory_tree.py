"""timemory's call tree of one component, and its JSON. The adapter in `compat` writes the same."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from proflens.model.figures import deviation, mean, overall, pooled
from proflens.model.rows import Stats

Data = dict[str, Any]
Unit = tuple[str, int]  # the display unit, and how many raw units it holds


@dataclass(eq=False)
class Entry:
    label: str
    depth: int
    hash: int = 0
    rolling_hash: int = 0
    thread: int | None = None  # set where threads are kept apart
    spread: Stats | None = None  # in raw units; None until its first lap has ended
    children: dict[Hashable, Entry] = field(default_factory=dict)
    rank: int = 0  # the first of those that it sums
    rank_label: str = ""  # set where ranks are kept apart

    def child(self, label: str, thread: int | None, lap: Hashable = None) -> Entry:
        """The one with this label, made if need be. Each `lap` of a timeline has its own."""
        key = (label, thread, lap)
        if key not in self.children:
            own = int.from_bytes(hashlib.blake2b(ascii(key).encode(), digest_size=8).digest())
            self.children[key] = Entry(label, self.depth + 1, own, (self.rolling_hash + own) % 2**64, thread)
        return self.children[key]

    def add(self, spread: Stats | None) -> None:
        self.spread = pooled([self.spread, spread]) if self.spread else spread

    def descendants(self, max_depth: int) -> Iterator[Entry]:
        """In pre-order."""
        pending = list(reversed(self.children.values()))
        while pending:
            entry = pending.pop()
            if entry.depth < max_depth:
                yield entry
                pending += reversed(entry.children.values())

    @property
    def prefix(self) -> str:
        branch = "  " * (self.depth - 1) + "|_" if self.depth else ""
        return f"{self.rank_label}{'' if self.thread is None else f'|{self.thread}'}>>> {branch}{self.label}"

    @property
    def laps(self) -> int:
        return self.spread.samples if self.spread else 0

    @property
    def total(self) -> float:
        return overall(self.spread) if self.spread else 0

    @property
    def exclusive(self) -> float | None:
        """None for a rate or a level, which cannot be split."""
        if not self.spread or self.spread.weight:
            return None
        return self.total - sum(child.total for child in self.children.values())

    def stats(self, unit: int) -> dict[str, float | None]:
        """In display units. What was not measured is None."""
        figures = dict.fromkeys(("min", "max", "sqr", "mean", "stddev"), math.nan)
        if spread := self.spread:
            squares = spread.squares * (spread.samples / spread.weight if spread.weight else 1) / unit
            figures = {"min": spread.min, "max": spread.max, "sqr": squares}
            figures |= {"mean": mean(spread), "stddev": deviation(spread)}
        shown = {name: None if math.isnan(value) else value / unit for name, value in figures.items()}
        return {"sum": self.total / unit, "count": self.laps, **shown}


def figures(display: Unit, laps: int, total: float, stats: Data) -> Data:
    unit, size = display
    raw = total if unit == "%" else round(total)
    entry = {
        "laps": laps,
        "value": raw,
        "accum": raw,
        "repr_data": total / size,
        "repr_display": total / size,
    }
    return {"entry": entry | {"is_transient": True, "units": size, "display_units": unit}, "stats": stats}


def tree(display: Unit, entries: Iterable[Entry], pid: int) -> Data:
    path = [_branch(display, Entry("unknown-hash=0", -1), pid)]
    for entry in entries:
        path[entry.depth + 1 :] = [_branch(display, entry, pid)]
        path[entry.depth]["children"].append(path[-1])
    return path[0]


def as_json(document: Data, encode: Callable[[Any], bytes]) -> bytes:
    """JSON encoders recurse, and a tree may be of any depth. So `encode` gets one node at a time."""
    pieces: list[bytes] = []
    pending: list[Any] = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, dict) and value:
            pending.append(b"}")
            for position, (key, item) in reversed(list(enumerate(value.items()))):
                pending.append(encode(item) if key == "node" else item)
                pending += b":", encode(key), b"," if position else b"{"
        elif isinstance(value, list) and value:
            pending.append(b"]")
            for position, item in reversed(list(enumerate(value))):
                pending += item, b"," if position else b"["
        else:
            pieces.append(value if isinstance(value, bytes) else encode(value))
    return b"".join(pieces)


def _branch(display: Unit, entry: Entry, pid: int) -> Data:
    size = display[1]
    stats = entry.stats(size)
    own = entry.total if entry.exclusive is None else entry.exclusive
    own_stats = stats
    if own != entry.total:  # the children's part of each single call is not known
        own_stats = dict.fromkeys(stats) | {
            "sum": own / size,
            "count": entry.laps,
            "mean": own / size / entry.laps,
        }
    node = {
        "hash": entry.hash,
        "prefix": entry.label,
        "tid": [entry.thread or 0],
        "pid": [pid],
        "depth": entry.depth + 1,
        "is_dummy": entry.depth < 0,
        "inclusive": figures(display, entry.laps, entry.total, stats),
        "exclusive": figures(display, entry.laps, own, own_stats),
    }
    return {"node": node, "children": []}

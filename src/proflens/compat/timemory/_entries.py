"""An entry of one component's call tree."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from proflens.analysis import merge
from proflens.model.rows import Spread


@dataclass(eq=False)
class Entry:
    label: str
    depth: int
    hash: int = 0
    rolling_hash: int = 0
    thread: int | None = None  # set where threads are kept apart
    spread: Spread | None = None  # in raw units; None until its first lap has ended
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

    def add(self, spread: Spread | None) -> None:
        self.spread = merge.pooled([self.spread, spread]) if self.spread else spread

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
        return merge.overall(self.spread) if self.spread else 0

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
            figures |= {"mean": merge.mean(spread), "stddev": merge.deviation(spread)}
        shown = {name: None if math.isnan(value) else value / unit for name, value in figures.items()}
        return {"sum": self.total / unit, "count": self.laps, **shown}

"""Who held a process's resident memory, at its peak or at any other moment."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from proflens.analysis.caching import once_per_profile
from proflens.model.resident import KINDS, Kind, ResidentHolders, ResidentLevels, Specimen
from proflens.model.samples import Stacks
from proflens.model.streams import ABSENT
from proflens.model.tables import Tables

_NEARLY = 1 / 64  # of the peak
_POSITION = re.compile(r"\[\d+\]")


@dataclass(frozen=True, kw_only=True)
class Holder:
    kind: Kind | Literal["rest"]
    bytes: int
    file: str | None = None
    line: int | None = None
    function: str | None = None  # the innermost library function under that line, or an import
    entry: str | None = None  # the outermost one, which the line calls
    name: str | None = None
    blocks: int = 0
    specimen: Specimen | None = None
    unsure: bool = False  # the work may have been started by an earlier line


@dataclass(frozen=True, kw_only=True)
class Moment:
    process: int
    at_ns: int
    bytes: int
    shared: int
    mapped: int
    inherited: int
    holders: tuple[Holder, ...]  # the largest first; they add up to `bytes`
    running: tuple[str, int] | None  # the line that had last raised the level

    @property
    def private(self) -> int:
        return self.bytes - self.shared

    def of_kind(self, *kinds: str) -> int:
        return sum(holder.bytes for holder in self.holders if holder.kind in kinds)

    def lines(self) -> list[list[Holder]]:
        """The holders of each line, the fullest line first. Imports are no line's."""
        groups = defaultdict(list)
        for holder in self.holders:
            if holder.file and holder.kind != "imports":
                groups[holder.file, holder.line].append(holder)
        return sorted(groups.values(), key=lambda group: -sum(holder.bytes for holder in group))

    @property
    def place(self) -> tuple[str | None, int | None]:
        """The line that holds most, rather than the bystander that added the last page."""
        lines = self.lines()
        return (lines[0][0].file, lines[0][0].line) if lines else self.running or (None, None)


class History:
    """Of one process. A row is one of `levels`."""

    def __init__(self, levels: ResidentLevels, holders: ResidentHolders, stacks: Stacks | None) -> None:
        self.levels, self._holders, self._stacks = levels, holders, stacks
        self._origins: dict[int, Holder] = {}

    def peak(self) -> Moment:
        """An allocator keeps a peak's pages, and one more page later on is no better moment to explain it."""
        high, holders = self.levels.high, self._holders
        top = int(high.argmax())
        near = np.flatnonzero(high >= (1 - _NEARLY) * high[top]).tolist()
        is_free = holders.kind == KINDS.index("free")
        at_ns, sizes = holders.at_ns[is_free], holders.bytes[is_free]
        free = {row: int(sizes[at_ns == self.levels.at_ns[row]].sum()) for row in near}
        best = min(near, key=free.__getitem__)
        row = best if free[top] - free[best] > _NEARLY * high[top] else top
        return self._moment(row, top)

    def at(self, time_ns: int) -> Moment:
        """The highest moment of the bucket that this time falls in, or of the last one before it."""
        return self.moment(max(int(np.searchsorted(self.levels.start_ns, time_ns, "right")) - 1, 0))

    def moment(self, row: int) -> Moment:
        return self._moment(row, row)

    def humps(self, least: int) -> list[int]:
        """The rows of the highs that are parted from each other by a fall and a rise of at least `least`."""
        levels = self.levels
        found: list[int] = []
        top, trough = None, int(levels.low[0])
        columns = (column.tolist() for column in (levels.low, levels.high, levels.last))
        for row, (low, high, last) in enumerate(zip(*columns, strict=True)):
            if (top is not None and high > levels.high[top]) or (top is None and high - trough >= least):
                top = row
            if top is None:
                trough = min(trough, low)
            elif levels.high[top] - (bottom := last if top == row else low) >= least:
                found.append(top)
                top, trough = None, bottom
        return found if top is None else [*found, top]

    def _moment(self, row: int, sized_as: int) -> Moment:
        levels = self.levels
        size, at_ns = int(levels.high[sized_as]), int(levels.at_ns[row])
        holders = self._holders_at(at_ns)
        if rest := size - sum(holder.bytes for holder in holders):
            holders.append(Holder(kind="rest", bytes=rest))
        running = self._origin(int(levels.stack[row]))
        return Moment(
            process=levels.process,
            at_ns=at_ns,
            bytes=size,
            shared=int(levels.shared[sized_as]),
            mapped=int(levels.mapped[sized_as]),
            inherited=int(levels.inherited[sized_as]),
            holders=tuple(sorted(holders, key=lambda holder: -holder.bytes)),
            running=(running.file, running.line) if running.file and running.line else None,
        )

    def _holders_at(self, at_ns: int) -> list[Holder]:
        stream = self._holders
        rows = np.flatnonzero(stream.at_ns == at_ns)
        columns = (stream.kind, stream.stack, stream.bytes, stream.blocks, stream.specimen, stream.unsure)
        groups = defaultdict(list)
        for kind, stack, size, blocks, specimen, unsure in zip(
            *(c[rows].tolist() for c in columns), strict=True
        ):
            origin = self._origin(stack)
            holder = replace(
                origin,
                kind=KINDS[kind],
                bytes=size,
                blocks=blocks,
                specimen=None if specimen == ABSENT else stream.specimens[specimen],
                unsure=KINDS[kind] in ("blocks", "untracked") and (bool(unsure) or origin.unsure),
            )
            groups[holder.kind, holder.file, holder.line, holder.specimen and holder.specimen.name].append(
                holder
            )
        return [_joined(group) for group in groups.values()]

    def _origin(self, stack: int) -> Holder:
        """What a stack says of its holders."""
        if stack not in self._origins:
            self._origins[stack] = _origin(self._stacks, stack)
        return self._origins[stack]


def _origin(stacks: Stacks | None, stack: int) -> Holder:
    below: list[tuple[str, str]] = []  # the innermost first
    file = line = None
    while stacks and stack >= 0 and not file:
        category, name, path, _ = stacks.functions[stacks.function[stack]]
        if category == "user":
            file, line = path, int(stacks.line[stack])
        elif category not in ("thread", "range") and not name.endswith(("comp>", "<genexpr>", "<lambda>")):
            below.append((name, path))
        stack = int(stacks.parent[stack])
    return Holder(
        kind="rest",
        bytes=0,
        file=file,
        line=line,
        function=below[0][0] if below else None,
        entry=next((name for name, _ in reversed(below) if "<" not in name), None),
        unsure=any("/jax/" in path for _, path in below),  # its calls return before their work is done
    )


def _joined(group: Sequence[Holder]) -> Holder:
    """The largest speaks for all. One block names them if it is most of them, or an item beside its like."""
    largest = max(group, key=lambda holder: holder.bytes)
    size, blocks = sum(holder.bytes for holder in group), sum(holder.blocks for holder in group)
    specimen, name = largest.specimen, None
    if specimen and specimen.name:
        name = _POSITION.sub("[*]", specimen.name) if blocks > 1 else specimen.name
        name = name if name != specimen.name or 2 * specimen.bytes >= size else None
    return replace(largest, bytes=size, blocks=blocks, name=name)


@once_per_profile
def histories_of(tables: Tables) -> dict[int, History]:
    """By process. An imported trace has none, nor has a profile of the first format."""
    holders = {stream.process: stream for stream in tables.resident_holders}
    stacks = {stream.process: stream for stream in tables.stacks}
    return {
        (id := levels.process): History(levels, holders[id], stacks.get(id))
        for levels in tables.resident_levels
        if len(levels.high) and levels.process in holders
    }


def heights_of(tables: Tables) -> dict[int, int]:
    """Each process's peak."""
    return {process: int(history.levels.high.max()) for process, history in histories_of(tables).items()}


def fullest(tables: Tables, role: str | None = None) -> Moment | None:
    """The peak of the process that peaked highest. Between equals, the first process wins."""
    heights = {id: size for id, size in heights_of(tables).items() if role in (None, tables.process(id).role)}
    return histories_of(tables)[max(heights, key=heights.__getitem__)].peak() if heights else None

"""Who held a process's resident memory, at its peak or at any other moment.

What a forked worker inherited has its parent's lines. The dtype of a frame or a container is its class.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from proflens.analysis.caching import once_per_profile
from proflens.analysis.memory.holdings import is_frame, matched
from proflens.analysis.memory.peaks import any_item, block_groups, blocks_at, group_name, peak_of
from proflens.model.resident import KINDS, Kind, ResidentHolders, ResidentLevels, Specimen
from proflens.model.rows import Block, Peak, Role
from proflens.model.samples import Stacks
from proflens.model.tables import Tables

_NEARLY = 1 / 64  # of the peak
_APART_BYTES = 32 * 2**20
_TRIVIAL = 0.1  # of the peak
_SAME = 0.1  # of their bytes, by which two lists of the same blocks may differ


@dataclass(frozen=True, kw_only=True)
class Holder:
    kind: Kind | Literal["rest"]
    bytes: int
    file: str | None = None
    line: int | None = None
    path: tuple[str, ...] = ()  # the library functions under that line, the outermost first; or an import
    name: str | None = None
    blocks: int = 0
    dtype: str | None = None
    shape: tuple[int, ...] | None = None  # where all its blocks have one
    expression: str | None = None
    unsure: bool = False  # the work may have been started by an earlier line

    @property
    def function(self) -> str | None:
        return self.path[-1] if self.path else None

    @property
    def entry(self) -> str | None:
        """The function that the line calls, without a decorator's wrapper."""
        return next((name for name in self.path if "<" not in name), None)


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
    saw_requests: bool  # or else all that lines took is `untracked`, Python's objects too

    @property
    def private(self) -> int:
        return self.bytes - self.shared

    def of_kind(self, *kinds: str) -> int:
        return sum(holder.bytes for holder in self.holders if holder.kind in kinds)

    def falls_short_of(self, requested: int) -> bool:
        """By more than smaller blocks can explain, which reuse older pages between two readings."""
        earlier = self.of_kind("earlier")
        taken = self.bytes - earlier
        return requested - taken >= max(_APART_BYTES + min(earlier, 3 * _APART_BYTES), taken / 4)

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

    def __init__(
        self, levels: ResidentLevels, holders: ResidentHolders, stacks: Stacks | None, saw_requests: bool
    ) -> None:
        self.levels, self._holders, self._stacks, self._saw_requests = levels, holders, stacks, saw_requests
        self._origins: dict[int, Holder] = {}

    def peak(self) -> Moment:
        """An allocator keeps a peak's pages, and one more page later on is no better moment to explain it."""
        high, holders = self.levels.high, self._holders
        top = int(high.argmax())
        near = np.flatnonzero(high >= (1 - _NEARLY) * high[top]).tolist()
        is_idle = np.isin(holders.kind, [KINDS.index("free"), KINDS.index("earlier")])
        at_ns, sizes = holders.at_ns[is_idle], holders.bytes[is_idle]
        idle = {row: int(sizes[at_ns == self.levels.at_ns[row]].sum()) for row in near}
        best = min(near, key=idle.__getitem__)
        row = best if idle[top] - idle[best] > _NEARLY * high[top] else top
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
            saw_requests=self._saw_requests,
        )

    def _holders_at(self, at_ns: int) -> list[Holder]:
        stream = self._holders
        groups = defaultdict(list)
        for row in np.flatnonzero(stream.at_ns == at_ns).tolist():
            kind, origin = KINDS[stream.kind[row]], self._origin(int(stream.stack[row]))
            unsure = kind in ("blocks", "untracked") and (bool(stream.unsure[row]) or origin.unsure)
            holder = replace(origin, kind=kind, bytes=int(stream.bytes[row]), unsure=unsure)
            if kind == "blocks":
                holder = replace(holder, blocks=int(stream.blocks[row]))
            if kind == "blocks" and stream.specimen[row] >= 0:
                holder = _named(holder, stream.specimens[stream.specimen[row]])
            groups[kind, holder.file, holder.line, holder.name].append(holder)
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
        path=tuple(name for name, _ in reversed(below)),
        unsure=any("/jax/" in path for _, path in below),  # its calls return before their work is done
    )


def _named(holder: Holder, specimen: Specimen) -> Holder:
    """One block names them all if it is most of them, or an item beside its like."""
    if holder.blocks == 1:
        return replace(holder, name=specimen.name, dtype=specimen.dtype, shape=specimen.shape)
    name = specimen.name and any_item(specimen.name)
    return (
        replace(holder, name=name) if name != specimen.name or 2 * specimen.bytes > holder.bytes else holder
    )


def _joined(group: Sequence[Holder]) -> Holder:
    """Its path goes down to the innermost function that has most of it, or else to the largest's first."""
    if len(group) == 1:
        return group[0]
    largest, size = max(group, key=lambda holder: holder.bytes), sum(holder.bytes for holder in group)
    below: Counter[tuple[str, ...]] = Counter()
    for holder in group:
        below.update({holder.path[: n + 1]: holder.bytes for n in range(len(holder.path))})
    path = max((path for path, part in below.items() if 2 * part > size), key=len, default=largest.path[:1])
    blocks = sum(holder.blocks for holder in group)
    return replace(largest, bytes=size, blocks=blocks, path=path, dtype=None, shape=None)


@once_per_profile
def histories_of(tables: Tables) -> dict[int, History]:
    """By process. An imported trace has none, nor has a profile of the first format."""
    holders = {stream.process: stream for stream in tables.resident_holders}
    stacks = {stream.process: stream for stream in tables.stacks}
    with_requests = {peak.process for peak in tables.peaks if peak.device == "cpu"}
    return {
        (id := levels.process): History(levels, holders[id], stacks.get(id), id in with_requests)
        for levels in tables.resident_levels
        if len(levels.high) and levels.process in holders
    }


def resident_peak(tables: Tables, process: int) -> Moment:
    """Where a line's blocks are those of the requested peak, more is known of each."""
    moment, requested = histories_of(tables)[process].peak(), peak_of(tables, process, "cpu")
    alive = defaultdict(list)
    for block in blocks_at(tables, requested) if requested else ():
        alive[block.file, block.line].append(block)
    held: dict[tuple[str | None, int | None], list[Holder]] = defaultdict(list)
    holders: list[Holder] = []
    for holder in moment.holders:
        (held[holder.file, holder.line] if holder.kind == "blocks" and holder.file else holders).append(
            holder
        )
    for place, group in held.items():
        whole, size = _joined(group), sum(block.bytes for block in alive[place])
        is_same = abs(size - whole.bytes) <= _SAME * size
        holders += _by_block(whole, group, alive[place], moment.bytes) if is_same else group
    holders = _with_holdings(tables, process, holders)
    return replace(moment, holders=tuple(sorted(holders, key=lambda holder: -holder.bytes)))


def _with_holdings(tables: Tables, process: int, holders: Sequence[Holder]) -> list[Holder]:
    """Names what is no block, and gives a frame's blocks the type and shape of the frame."""
    holdings = [row for row in tables.holdings if row.process == process]
    if not holdings:
        return list(holders)
    texts = {(line.file, line.line): line.source for line in tables.lines if line.process == process}
    asked = [
        (h.kind if h.file else "", h.bytes, texts.get((h.file or "", h.line or 0)) or "") for h in holders
    ]
    frames = {row.name: row for row in holdings if is_frame(row)}
    found = (
        match or frames.get(h.name or "") for h, match in zip(holders, matched(holdings, asked), strict=True)
    )
    return [
        replace(holder, name=row.name, dtype=row.type, shape=row.shape) if row else holder
        for holder, row in zip(holders, found, strict=True)
    ]


def _by_block(whole: Holder, parts: Sequence[Holder], blocks: Sequence[Block], peak: int) -> list[Holder]:
    size, left = sum(block.bytes for block in blocks), whole.bytes
    found = []
    for group in block_groups(blocks, peak):
        first, asked = group[0], sum(block.bytes for block in group)
        name = group_name(group)
        alike = len({(block.dtype, block.shape) for block in group}) == 1
        found.append(
            replace(
                next((part for part in parts if name and part.name == name), whole),
                bytes=(part := left * asked // size),
                blocks=len(group),
                name=name,
                dtype=first.dtype if alike else None,
                shape=first.shape if alike else None,
                expression=first.expression,
            )
        )
        left, size = left - part, size - asked
    return found


def share_of_real_peak(tables: Tables, requested: Peak, variables: Collection[str], saved: int) -> float:
    """What releasing these variables is worth, as a share of the peak that counts; 0 if it is trivial.

    `saved` comes off the requested peak. Where the resident one is mostly memory that no hook sees, or the
    requests were never written, the variables must be a good part of the resident peak too.
    """
    if requested.device != "cpu" or requested.process not in histories_of(tables):
        return saved / requested.bytes
    moment = resident_peak(tables, requested.process)
    unseen = moment.of_kind("untracked", "copied", "shared")
    if unseen < max(_APART_BYTES, requested.bytes / 2) and not moment.falls_short_of(requested.bytes):
        return saved / requested.bytes
    held = sum(h.bytes for h in moment.holders if h.name and re.split(r"[.\[]", h.name)[0] in variables)
    share = min(saved, held) / max(moment.bytes - moment.of_kind("earlier"), 1)
    return share if share >= _TRIVIAL else 0


def fullest(tables: Tables, role: Role | None = None) -> Moment | None:
    """The peak of the process that peaked highest, of one role or of all."""
    heights = {id: history.levels.high.max() for id, history in histories_of(tables).items()}
    processes = [id for id in heights if role in (None, tables.process(id).role)]
    if not processes:
        return None
    moment = resident_peak(tables, max(processes, key=heights.__getitem__))
    return moment if role else _with_parents_holders(tables, moment)


def _with_parents_holders(tables: Tables, moment: Moment) -> Moment:
    """A forked worker starts as large as its parent, whose lines say what it has inherited."""
    child, left = tables.process(moment.process), moment.of_kind("earlier")
    parents = (p for p in tables.processes if (p.host, p.pid) == (child.host, child.parent_pid))
    parent = next((p for p in parents if p.id in histories_of(tables)), None)
    if not (child.forked and parent and left):
        return moment
    then = histories_of(tables)[parent.id].at((child.started_ns or 0) - (parent.started_ns or 0))
    inherited = [holder for holder in then.holders if holder.kind != "shared"]
    whole = sum(holder.bytes for holder in inherited)
    holders = [holder for holder in moment.holders if holder.kind != "earlier"]
    for holder in inherited:
        holders.append(replace(holder, bytes=left * holder.bytes // max(whole, 1)))
        left, whole = left - holders[-1].bytes, whole - holder.bytes
    return replace(moment, holders=tuple(sorted(holders, key=lambda holder: -holder.bytes)))

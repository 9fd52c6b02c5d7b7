"""The call tree of each thread, with the frames inside libraries folded.

In a timeline, a resumption is a row with a count of 0. Text shows the first and the longest calls, and sums
the rest. A merged node stands under its timeline parent's last row, whose self time is then unknown.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from proflens.analysis.time.hotspots import wall_time
from proflens.analysis.time.trees import (
    OVERFLOW,
    Node,
    by_thread,
    call_tree,
    outline,
    self_time_by_index,
    summed_outline,
    total_times,
    with_callers,
)
from proflens.model.figures import deviation, overall, total
from proflens.model.rows import Call, Stats
from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.columns import MemoryColumns, fraction
from proflens.views.parts import Column, Heading, Paragraph, Part, Row, Table
from proflens.views.records import calls as records
from proflens.views.sources import Sources
from proflens.views.time import marks
from proflens.wording import labels, units

__all__ = ["body", "parts", "records", "tree_parts"]

NO_CALLS = (
    "No calls or ranges were recorded. Record them with `proflens run --measure calls script.py`, "
    'or inside `with proflens.record("calls"):`.'
)
_ROWS = 400  # a larger tree has its cold branches folded
_SINGLE_CALLS = 2000  # of a timeline; more than can be shown, as library frames fold
_COLD_SHARE = 0.001
_STRONG_SHARE = 0.1

_COLUMNS = (
    Column("Name", "name", height=1),
    Column("Start", "duration"),
    Column("Count", "count"),
    Column("Total", "duration"),
    marks.MEASURED,
    Column("Self", "duration"),
    Column("Share", "share"),
    marks.state_column(spare=2),
    Column("Wait", "duration"),
    Column("GPU time", "duration"),
    Column("Min", "duration", spare=8),
    Column("Max", "duration", spare=7),
    Column("Std dev", "duration", spare=9),
)


def parts(tables: Tables) -> Iterator[Part]:
    return overview.around(tables, body(tables))


def body(tables: Tables) -> Iterator[Part]:
    if tables.calls:
        has_singles = any(call.timeline for call in tables.calls)
        nodes = outline(call_tree(tables, limit=_SINGLE_CALLS)) if has_singles else summed_outline(tables)
        trees = tree_parts(tables, nodes, title="Calls", rows=_ROWS, cold_share=_COLD_SHARE)
        yield from marks.explained(tables, trees)
        if any(node.folded for node in nodes):
            yield Paragraph("[+N] stands for N library frames; JSON and CSV have them all.", "faint")
    else:
        yield Heading("Calls")
        yield Paragraph(NO_CALLS)


def tree_parts(
    tables: Tables,
    nodes: Sequence[Node],
    *,
    title: str,
    rows: int,
    cold_share: float,
    hard_limit: bool = False,
) -> Iterator[Part]:
    """A table per thread. Beyond `rows`, branches below `cold_share` are folded, or all with `hard_limit`."""
    trees = _Trees(tables, nodes)
    kept = trees.worth_showing(rows, cold_share, hard_limit)
    several = len({name for _, name in trees.threads}) > 1
    cold_threads = 0
    for (role, thread), members in trees.threads.items():
        if not any(index in kept for index in members):
            cold_threads += 1
            continue
        thread_name = thread if several else None
        yield Heading(title, labels.joined(labels.role_name(tables, role), thread_name), role=role)
        yield trees.table(members, kept)
    if cold_threads:
        yield Paragraph(f"{units.counted(cold_threads, 'more thread')} took little time.", "faint")


class _Trees:
    def __init__(self, tables: Tables, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._sources = Sources(tables)
        self._times = total_times(nodes)
        self._self_time = self_time_by_index(nodes)
        self.threads = by_thread(nodes)
        self._whole: dict[int, int] = {}  # by node: threads of one name can together outlast the run
        for (role, _), members in self.threads.items():
            # Flat nodes overlap, so their times do not add up.
            roots = (n for n in members if nodes[n].parent is None and not nodes[n].call.flat)
            whole = max(wall_time(tables, role), sum(self._times[n] or 0 for n in roots))
            self._whole |= dict.fromkeys(members, whole)

    def _share(self, index: int) -> float | None:
        return fraction(self._times[index], self._whole[index])

    def worth_showing(self, rows: int, cold_share: float, hard_limit: bool) -> set[int]:
        nodes = self._nodes
        if len(nodes) <= rows:
            return set(range(len(nodes))) - self._housekeeping()
        times, everything = self._times, range(len(nodes))

        def by_time(indices: Iterable[int]) -> list[int]:
            return sorted(indices, key=lambda n: -(times[n] or 0))

        chosen = by_time(n for n in everything if times[n] is None or (self._share(n) or 0) >= cold_share)
        named = by_time(
            n for n, node in enumerate(nodes) if node.call.kind == "range" or node.call.name == OVERFLOW
        )
        singles = (n for n, node in enumerate(nodes) if node.start_ns is not None)
        chosen += [*named[:rows], *itertools.islice(singles, rows)]
        return with_callers(nodes, chosen or by_time(everything)[:rows], rows if hard_limit else None)

    def _housekeeping(self) -> set[int]:
        """Brief library calls that the program did not make: the interpreter's start and exit hooks."""
        parents = {node.parent for node in self._nodes}
        return {
            index
            for index, node in enumerate(self._nodes)
            if node.parent is None and index not in parents
            if node.call.library and node.call.kind == "function" and not node.call.flat
            if node.call.name != OVERFLOW
            and (share := self._share(index)) is not None
            and share < _COLD_SHARE
        }

    def table(self, members: Sequence[int], kept: set[int]) -> Table:
        nodes = self._nodes
        calls = [nodes[index].call for index in members if index in kept]
        memory = MemoryColumns((call.memory for call in calls), net_spare=7)
        metrics = list(dict.fromkeys(name for call in calls for name in call.metrics))
        columns = [*_COLUMNS, *memory.columns, *(Column(name, "figure") for name in metrics)]
        columns.append(Column("Where", "place", spare=7))
        cold = defaultdict(list)
        for member in members:
            if member not in kept and (nodes[member].parent is None or nodes[member].parent in kept):
                cold[nodes[member].parent].append(member)
        rows: list[Row] = []
        open_parents: list[int | None] = [None]  # a fold is its parent's last row
        for index in (*(n for n in members if n in kept), None):
            depth = -1 if index is None else nodes[index].depth
            while len(open_parents) > depth + 1:
                if children := cold.get(open_parents.pop()):
                    rows.append(self._fold(children, len(open_parents), len(columns)))
            if index is not None:
                rows.append(self._row(index, memory, metrics))
                open_parents.append(index)
        return Table(columns, rows)

    def _row(self, index: int, memory: MemoryColumns, metrics: Sequence[str]) -> Row:
        node = self._nodes[index]
        call = node.call
        self_ns = self._self_time(index)
        time_ns = self._times[index]
        cells: list[object] = [_name(node), node.start_ns, call.count or None]
        cells += marks.call_times(call, time_ns, self_ns)
        cells += [self._share(index), marks.own_states(call)]
        cells += [call.wait_ns or None, call.gpu_time_ns, *_laps(call, time_ns)]
        cells += [*memory.cells(call.memory), *(_metric(call.metrics.get(name)) for name in metrics)]
        cells.append(self._sources.place(call.file, call.line))
        hot = (fraction(self_ns, self._whole[index]) or 0) >= _STRONG_SHARE
        return Row(cells, "strong" if hot else "plain", node.depth)

    def _fold(self, children: Sequence[int], depth: int, width: int) -> Row:
        first = self._nodes[children[0]]
        time_ns = None if first.call.flat else total(self._times[index] for index in children)
        count = total(self._nodes[index].call.count for index in children)
        cells: list[object] = [f"... {len(children):,} more", None, count, time_ns, None, None]
        cells.append(fraction(time_ns, self._whole[children[0]]))
        return Row([*cells, *[None] * (width - len(cells))], "faint", depth)


def _name(node: Node) -> str:
    resumed = node.start_ns is not None and node.call.count == 0
    folded = f" [+{node.folded}]" if node.folded and node.call.library else ""
    return f"{labels.call_name(node.call)}{' (resumed)' if resumed else ''}{folded}"


def _laps(call: Call, time_ns: int | None) -> list[float | None]:
    """Net of the mean overhead, like the total beside them. One lap has no spread worth a column."""
    laps = call.laps
    if laps is None or laps.samples < 2:
        return [None] * 3
    overhead = (call.overhead_ns or 0) / laps.samples
    whole = laps.sum if time_ns is None else time_ns
    mean = whole / laps.samples
    # The overhead of single laps is unknown, and the longest may have had far more than the mean.
    low, high = min(max(laps.min - overhead, 0), mean), min(max(laps.max - overhead, mean), whole)
    return [low, high, min(deviation(laps), high - low)]


def _metric(spread: Stats | None) -> str | None:
    if spread is None or not spread.samples:
        return None
    value = overall(spread)
    if spread.unit == "%":
        return f"{value:.1f}%"
    if math.isfinite(value):
        if spread.unit == "ns":
            return units.duration(value)
        if spread.unit in ("B", "bytes"):
            return units.size(value)
    number = units.count(int(value)) if float(value).is_integer() else units.digits(value)
    return number if spread.unit in ("", "count") else f"{number} {spread.unit}"

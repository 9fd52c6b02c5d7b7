"""The file that cProfile writes, for `pstats`, SnakeViz and gprof2dot.

All threads and processes are summed, with recursion as in cProfile. A range is `{range NAME}`.
"""

import marshal
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import BinaryIO

from proflens.analysis.time.trees import self_times
from proflens.exporters.names import frame_of
from proflens.exporters.totals import check_counted, measured_tree
from proflens.model.figures import net_time
from proflens.model.rows import Call
from proflens.model.tables import Tables

Key = tuple[str, int, str]


@dataclass
class _Sums:
    calls: int = 0
    outermost: int = 0  # the calls that are not recursive
    self_ns: int = 0
    time_ns: int = 0

    def add(self, call: Call, self_ns: int, *, is_outermost: bool) -> None:
        assert call.count is not None
        self.calls += call.count
        self.self_ns += self_ns
        if is_outermost:
            self.outermost += call.count
            self.time_ns += net_time(call) or 0

    @property
    def seconds(self) -> tuple[float, float]:
        return self.self_ns / 1e9, self.time_ns / 1e9


def write(tables: Tables, stream: BinaryIO) -> None:
    nodes = measured_tree(tables, "pstats")
    check_counted((node.call for node in nodes), "pstats")
    functions: dict[Key, _Sums] = defaultdict(_Sums)
    callers: dict[Key, dict[Key, _Sums]] = defaultdict(lambda: defaultdict(_Sums))
    path: list[tuple[Key | None, Key]] = []  # caller and callee; timed nodes only
    depths: list[int] = []
    running: Counter[object] = Counter()  # the callees and the pairs on that path
    for node, self_ns in zip(nodes, self_times(nodes), strict=True):
        while depths and depths[-1] >= node.depth:
            running.subtract([path[-1], path[-1][1]])
            del path[-1], depths[-1]
        if node.call.time_ns is None:
            continue
        caller, key = edge = path[-1][1] if path else None, _key(node.call)
        functions[key].add(node.call, self_ns or 0, is_outermost=not running[key])
        if caller:
            callers[key][caller].add(node.call, self_ns or 0, is_outermost=not running[edge])
        running.update([edge, key])
        path.append(edge)
        depths.append(node.depth)
    stats = {}
    for key, sums in functions.items():  # the format has the two counts of an edge the other way round
        edges = {caller: (s.calls, s.outermost, *s.seconds) for caller, s in callers[key].items()}
        stats[key] = (sums.outermost, sums.calls, *sums.seconds, edges)
    stream.write(marshal.dumps(stats))


def _key(call: Call) -> Key:
    name, kind, file, line = frame_of(call)
    if file:
        return file, line or 0, name
    return "~", 0, f"<range {name}>" if kind == "range" else name  # as cProfile files a built-in

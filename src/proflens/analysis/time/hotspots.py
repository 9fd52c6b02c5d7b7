"""The figures by which lines are compared."""

from collections import Counter

from proflens.analysis.caching import once_per_profile
from proflens.analysis.source.imports import only_imports
from proflens.model.figures import net, net_time
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables


def self_time(line: Line) -> int:
    """Net of overhead, and outside other measured lines: a line that only calls `main()` has none."""
    if line.self_ns is None:
        return net_time(line) or 0
    return net(line.self_ns, line.self_overhead_ns) or 0


def work_time(line: Line) -> int:
    """Of a line from `work.work_of`. Others have it only where they had a sample."""
    return line.work_ns or 0


def rise(line: Line) -> int:
    """On the device where it is largest, requested or resident."""
    return max((figures.rise for figures in (*line.memory.values(), line.resident) if figures), default=0)


def wait_time(line: Line) -> int:
    return line.wait_ns or 0


def is_import(line: Line) -> bool:
    """Whether most of its time was seen in imports, or it is a statement that can do nothing else."""
    return 2 * (line.import_ns or 0) > self_time(line) or only_imports(line.source)


@once_per_profile
def overheads(tables: Tables) -> dict[int, int]:
    """The profiler's part of each process's time.

    What the estimate charged to a line beyond its time is given back, or it would come off a sleep elsewhere.
    """
    excess: Counter[int] = Counter()
    for line in tables.lines:
        excess[line.process] += max((line.self_overhead_ns or 0) - (line.self_ns or 0), 0)
    return {p.id: min(max((p.overhead_ns or 0) - excess[p.id], 0), p.wall_ns or 0) for p in tables.processes}


def wall_time(tables: Tables, role: Role) -> int:
    """Of all the role's processes together, net of overhead."""
    overhead = overheads(tables)
    return sum((p.wall_ns or 0) - overhead[p.id] for p in tables.processes if p.role == role)

"""The lines in which the time went, or memory rose."""

import re
from collections.abc import Iterable, Sequence

from proflens.model.figures import net, net_time
from proflens.model.rows import Call, Line, Role
from proflens.model.tables import Tables

_IMPORT = re.compile(r"\s*(import\s|from\s+\S+\s+import\b)|.*\b(import_module|__import__)\(")


def self_time(line: Line) -> int:
    """Net of overhead, and outside other measured lines: a line that only calls `main()` has none."""
    if line.self_ns is None:
        return net_time(line) or 0
    return net(line.self_ns, line.self_overhead_ns) or 0


def rise(line: Line) -> int:
    """On the device where it is largest."""
    return max((memory.rise for memory in line.memory.values()), default=0)


def wait_time(line: Line) -> int:
    return line.wait_ns or 0


def is_import(line: Line) -> bool:
    return line.source is not None and _IMPORT.match(line.source) is not None


def deferred_imports(tables: Tables, role: Role) -> list[tuple[Call, Call]]:
    """The imports inside library calls, slowest first, each with the user's function that made the call."""
    found = []
    callers: dict[tuple[int, int | None], Call | None] = {}  # of each library frame
    own = {(call.process, call.id): call for call in tables.calls if call.file and not call.library}
    for call in tables.calls:
        if call.parent is None or tables.process(call.process).role != role:
            continue
        caller = callers.get((call.process, call.parent))
        if call.is_import:
            found += [(call, caller)] if caller else []
        elif call.library and caller:
            callers[call.process, call.id] = caller
        elif call.library and (caller := own.get((call.process, call.parent))):
            callers[call.process, call.id] = None if _serves_import_line(tables, call, caller) else caller
    return sorted(found, key=lambda pair: -(pair[0].time_ns or 0))


def _serves_import_line(tables: Tables, call: Call, caller: Call) -> bool:
    """Such a line already counts as an import. A lazy package serves `from it import x` by `__getattr__`."""
    if not call.name.endswith("__getattr__"):
        return call.name == "import_module"
    place = caller.process, caller.file, caller.name
    lines = (line for line in tables.lines if (line.process, line.file, line.function) == place)
    from_imports = (line for line in lines if (line.source or "").lstrip().startswith("from "))
    return sum(line.time_ns or 0 for line in from_imports) >= (call.time_ns or 0)


def compile_time(tables: Tables, role: Role) -> int:
    found = (call for call in tables.calls if call.is_compilation)
    return sum(net_time(call) or 0 for call in found if tables.process(call.process).role == role)


def hottest(lines: Iterable[Line]) -> list[Line]:
    return sorted((line for line in lines if self_time(line)), key=self_time, reverse=True)


def wall_time(tables: Tables, role: Role) -> int:
    """Of all the role's processes together, net of overhead."""
    return sum(net(p.wall_ns, p.overhead_ns) or 0 for p in tables.processes if p.role == role)


def whole_time(tables: Tables, role: Role, lines: Sequence[Line]) -> int:
    """What a line's share of the run is a share of. Threads can together take longer than the run."""
    return max(wall_time(tables, role), sum(map(self_time, lines)))

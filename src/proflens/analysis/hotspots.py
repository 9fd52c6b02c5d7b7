"""Where the time went, and where memory peaked."""

import re
from collections.abc import Iterable, Sequence

from proflens.analysis.merge import net
from proflens.analysis.processes import role_of
from proflens.model.rows import Block, Call, Line, Peak, Role
from proflens.model.tables import Tables

NEGLIGIBLE = 1e-5  # of the highest peak
_IMPORT = re.compile(r"\s*(import\s|from\s+\S+\s+import\b)|.*\b(import_module|__import__)\(")


def self_time(line: Line) -> int:
    """Net of overhead, and outside other measured lines: a line that only calls `main()` has none."""
    if line.self_ns is None:
        return net(line.time_ns, line.overhead_ns) or 0
    return net(line.self_ns, line.self_overhead_ns) or 0


def is_import(line: Line) -> bool:
    return line.source is not None and _IMPORT.match(line.source) is not None


def deferred_imports(tables: Tables, role: Role) -> list[tuple[Call, Call]]:
    """The imports inside library calls, slowest first, each with the user's function that made the call."""
    found = []
    callers: dict[tuple[int, int | None], Call | None] = {}  # of each library frame
    own = {(call.process, call.id): call for call in tables.calls if call.file and not call.library}
    roles = role_of(tables)
    for call in tables.calls:
        if call.parent is None or roles[call.process] != role:
            continue
        caller = callers.get((call.process, call.parent))
        if call.kind == "function" and call.name.startswith("import "):
            found += [(call, caller)] if caller else []
        elif call.library and (caller or call.name != "import_module"):  # such a line counts as an import
            callers[call.process, call.id] = caller or own.get((call.process, call.parent))
    return sorted(found, key=lambda pair: -(pair[0].time_ns or 0))


def hottest(lines: Iterable[Line]) -> list[Line]:
    return sorted((line for line in lines if self_time(line)), key=self_time, reverse=True)


def wall_time(tables: Tables, role: Role) -> int:
    """Of all the role's processes together, net of overhead."""
    return sum(net(p.wall_ns, p.overhead_ns) or 0 for p in tables.processes if p.role == role)


def whole_time(tables: Tables, role: Role, lines: Sequence[Line]) -> int:
    """What a line's share of the run is a share of. Threads can together take longer than the run."""
    return max(wall_time(tables, role), sum(map(self_time, lines)))


def device_order(device: str) -> tuple[bool, int, str]:
    return device != "cpu", len(device), device


def highest_peaks(peaks: Iterable[Peak]) -> dict[str, Peak]:
    """For each device, that of the process which peaked highest."""
    highest: dict[str, Peak] = {}
    for peak in sorted(peaks, key=lambda peak: (device_order(peak.device), -peak.bytes)):
        highest.setdefault(peak.device, peak)
    return highest


def notable_peaks(peaks: Iterable[Peak]) -> list[Peak]:
    """The highest of each device, without the few bytes that a GPU job allocates on the CPU."""
    highest = highest_peaks(peaks).values()
    least = NEGLIGIBLE * max((peak.bytes for peak in highest), default=0)
    return [peak for peak in highest if peak.bytes >= least]


def rise_at(tables: Tables, peak: Peak) -> int | None:
    """The rise of the line in which the peak fell. A small one only topped off what others had allocated."""
    lines = (line for line in tables.lines if (line.file, line.line) == (peak.file, peak.line))
    found = (line.memory.get(peak.device) for line in lines if line.process == peak.process)
    return max((memory.rise for memory in found if memory), default=None)


def blocks_at(tables: Tables, peak: Peak) -> list[Block]:
    alive = (block for block in tables.blocks if (block.process, block.device) == (peak.process, peak.device))
    return sorted(alive, key=lambda block: -block.bytes)

"""From a symptom, such as a wait, to the line that causes it."""

from collections import defaultdict
from collections.abc import Callable

from proflens.analysis.time import hotspots
from proflens.analysis.time.trees import Node, call_tree
from proflens.model.figures import net_time
from proflens.model.rows import Call, Line
from proflens.model.tables import Tables

LineKey = tuple[int, str, int]  # process, file, line

_LOADER_CALLS = ("_BaseDataLoaderIter.__next__", "DataLoader.__iter__")


def below(tables: Tables, is_top: Callable[[Call], bool]) -> list[tuple[Node, bool]]:
    """The subtrees that begin at such calls; each node with whether it is the top of one."""
    found, inside = [], set()
    for index, node in enumerate(call_tree(tables, timeline=False)):
        if node.parent in inside or is_top(node.call):
            inside.add(index)
            found.append((node, node.parent not in inside))
    return found


def hottest_line_in(tables: Tables, nodes: list[Node]) -> tuple[Line, int] | None:
    """With its self time in those calls, as measured. Its function may have other callers too."""
    there: dict[tuple[str, str | None, str], int] = defaultdict(int)
    for node in nodes:
        there[node.role, node.call.file, node.call.name] += node.call.time_ns or 0
    everywhere: dict[tuple[str, str | None, str], int] = defaultdict(int)
    for function in tables.functions:
        everywhere[tables.process(function.process).role, function.file, function.name] += (
            function.time_ns or 0
        )
    times: dict[tuple[str, int], float] = defaultdict(float)
    rows = {}
    for line in tables.lines:
        key = tables.process(line.process).role, line.file, line.function
        if there.get(key) and everywhere[key]:
            spins = (line.source or "").strip() == "pass"  # the loop above it is what to look at
            place = line.file, line.line - spins
            if not spins:
                rows[place] = line
            times[place] += (line.self_ns or 0) * min(there[key] / everywhere[key], 1)
    hottest = max(rows, key=times.__getitem__, default=None)
    return (rows[hottest], round(times[hottest])) if hottest else None


def borrowed_time(tables: Tables) -> dict[LineKey, int]:
    """The part of lines' self time that is not their work: a late import, compiling, or a loader's workers.

    Calls do not record their line, so each is charged to a line of its caller that is slow enough.
    """
    measured: dict[tuple[int, str | None, str], list[Line]] = defaultdict(list)
    for line in tables.lines:
        measured[line.process, line.file, line.function].append(line)
    callers: dict[tuple[int, int | None], list[Line]] = {}
    for function in tables.functions:
        if not function.calls:  # a recording began in it
            callers[function.process, None] = measured[function.process, function.file, function.name]
    has_workers = any(process.role == "worker" for process in tables.processes)
    borrowed: dict[LineKey, int] = defaultdict(int)
    in_library = set()
    for call in tables.calls:
        lines = callers.get((call.process, call.parent), [])
        late_import = call.is_import and (call.process, call.parent) in in_library
        if late_import or call.is_compilation or (has_workers and call.name in _LOADER_CALLS):
            time_ns = net_time(call) or 0
            if holder := _holder(lines, time_ns, once=late_import or call.is_compilation):
                borrowed[holder.process, holder.file, holder.line] += time_ns
            continue
        callers[call.process, call.id] = measured.get((call.process, call.file, call.name), lines)
        if call.library:
            in_library.add((call.process, call.id))
    return borrowed


def _holder(lines: list[Line], time_ns: int, *, once: bool) -> Line | None:
    """A one-time import is likelier in a line that ran seldom, and a batch in one that loops or iterates."""
    able = [line for line in lines if hotspots.self_time(line) >= 0.9 * time_ns]
    if once:
        return min(able, key=lambda line: (line.hits or 0, hotspots.self_time(line)), default=None)
    return max(able, key=lambda line: any(w in (line.source or "") for w in ("for ", "next(")), default=None)

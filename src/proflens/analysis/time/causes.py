"""From a symptom, such as a wait, to the line that causes it."""

from collections import Counter
from collections.abc import Callable

from proflens.analysis.time.stacks import Place, stacks_of
from proflens.analysis.time.trees import Node, call_tree
from proflens.model.rows import Line
from proflens.model.tables import Tables

IsTop = Callable[[str], bool]  # of a function's qualified name


def below(tables: Tables, is_top: IsTop) -> list[tuple[Node, bool]]:
    """The subtrees that begin at such calls; each node with whether it is the top of one."""
    found, inside = [], set()
    for index, node in enumerate(call_tree(tables, timeline=False)):
        if node.parent in inside or is_top(node.call.name):
            inside.add(index)
            found.append((node, node.parent not in inside))
    return found


def hottest_line_under(tables: Tables, is_top: IsTop) -> tuple[Line, int] | None:
    """With its self time in those calls, as measured."""
    times: Counter[Place] = Counter()
    for stacks in stacks_of(tables).values():
        times += stacks.line_times_under(lambda frame: is_top(frame.name))
    for place, ns in (times or _shared_out(tables, is_top)).most_common(1):
        return next(line for line in tables.lines if (line.file, line.line) == place), ns
    return None


def _shared_out(tables: Tables, is_top: IsTop) -> Counter[Place]:
    """Without stacks, a line gets the share of its function's time that was spent in those calls."""
    there: Counter[tuple[str, str | None, str]] = Counter()
    for node, _ in below(tables, is_top):
        there[node.role, node.call.file, node.call.name] += node.call.time_ns or 0
    everywhere: Counter[tuple[str, str | None, str]] = Counter()
    for function in tables.functions:
        everywhere[tables.process(function.process).role, function.file, function.name] += (
            function.time_ns or 0
        )
    times: Counter[Place] = Counter()
    for line in tables.lines:
        key = tables.process(line.process).role, line.file, line.function
        if there[key] and everywhere[key]:
            times[line.file, line.line] += round((line.self_ns or 0) * min(there[key] / everywhere[key], 1))
    return times

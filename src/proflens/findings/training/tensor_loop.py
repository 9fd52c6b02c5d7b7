"""A Python loop that works on a tensor one element at a time."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.source.statements import statements_of
from proflens.analysis.time.hotspots import work_time
from proflens.analysis.time.work import work_of
from proflens.analysis.torch.operator_places import merged_places
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.activity import OperatorPlace
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_ELEMENTS = 5_000
_LEAST_NS, _LEAST_SHARE = 0.1e9, 0.2  # of the work
_MOST_BYTES = 16  # that a call allocates, on average: one element
_MOST_SLOWER = 10  # than taking an element, which is all overhead; a slower call does real work


class TensorLoop(Evidence, kw_only=True):
    calls: int


def detect(tables: Tables) -> Iterator[TensorLoop]:
    places = [row for row in merged_places(tables) if row.file and row.line and not row.backward]
    for (file, first, last), taking in _loops_that_take_elements(tables, places).items():
        inside = [row for row in places if row.file == file and first <= (row.line or 0) <= last]
        calls = sum(row.count for row in inside)
        overhead = sum(row.time_ns for row in taking) / sum(row.count for row in taking)
        is_small = sum(row.bytes or 0 for row in inside) <= _MOST_BYTES * calls
        if not is_small or sum(row.self_ns for row in inside) > _MOST_SLOWER * overhead * calls:
            continue
        for work in work_of(tables).values():
            lines = [line for line in work.lines if line.file == file and first <= line.line <= last]
            time_ns = sum(map(work_time, lines))
            if time_ns >= max(_LEAST_NS, _LEAST_SHARE * work.work_ns):
                yield TensorLoop(
                    calls=calls,
                    file=file,
                    line=max(lines, key=work_time).line,
                    victims=tuple((file, line.line) for line in lines),
                    gain=time_ns / work.run_ns,
                    saves_ns=time_ns if work.role == "main" else None,
                    time_ns=time_ns,
                )
                break


def _loops_that_take_elements(
    tables: Tables, places: list[OperatorPlace]
) -> dict[tuple[str, int, int], list[OperatorPlace]]:
    """By file, first line and last. A loader takes samples too, but not in a line that says so."""
    iterating = {(row.file, row.line) for row in places if row.name == "aten::unbind"}
    selects = defaultdict(list)
    for row in places:
        if row.name == "aten::select" and row.file and row.line:
            selects[row.file, row.line].append(row)
    found: dict[tuple[str, int, int], list[OperatorPlace]] = defaultdict(list)
    for place, rows in selects.items():
        statement = statements_of(tables).at(place) if sum(r.count for r in rows) >= _LEAST_ELEMENTS else None
        if not statement or not statement.loops:
            continue
        if place in iterating or any(isinstance(node, ast.Subscript) for node in statement.nodes()):
            loop = statement.loops[-1]
            found[loop.file, loop.line, loop.node.end_lineno or loop.line] += rows
    return found


def describe(loop: TensorLoop) -> Words:
    return Words(
        f"A Python loop at {labels.place(loop.file, loop.line)} works on a tensor one element at a time: "
        f"{units.count(loop.calls)} operator calls, in {units.duration(loop.time_ns or 0)}.",
        "Vectorize it: one call on the whole tensor costs about what one on an element does. If each pass "
        "needs the one before, loop over `tensor.tolist()`.",
    )


RULE = Rule(
    id="tensor_loop",
    needs=("operator_places", "lines"),
    detect=detect,
    describe=describe,
    checks="loops over tensors",
    explains=("hot_line",),
)

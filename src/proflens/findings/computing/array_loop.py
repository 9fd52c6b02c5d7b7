"""Python code that works on the elements of arrays one at a time."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.source.nodes import names_in
from proflens.analysis.source.statements import Statement, statements_of
from proflens.analysis.time.sampled_run import SampledProcess, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.libraries import ARRAY, ARRAY_CODE, ARRAY_ELEMENTS, matching
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import ON_A_CORE
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.4
_IN_HAND = 0.25  # of a line's readings
# Where each call to the library is tiny, the interpreter takes much of the time, but not nearly all.
_INTERPRETER_SHARES = 0.15, 0.92


class ArrayLoop(Evidence, kw_only=True):
    time_ns: int


def detect(tables: Tables) -> Iterator[ArrayLoop]:
    if not (places := _lines_with_elements(tables)):
        return
    run = sampled_run(tables)
    running = run.by_line(lambda sampled: _own(sampled, *ON_A_CORE))
    python = run.by_line(lambda sampled: _own(sampled, "python"))
    by_function = defaultdict(list)
    for place in places:
        statement = statements_of(tables).at(place)
        if statement and python[place] >= _INTERPRETER_SHARES[0] * running[place]:
            by_function[statement.scope].append(place)
    for lines in by_function.values():
        ns = sum(running[place] for place in lines)
        if run.matters(ns, _LEAST_SHARE) and sum(python[p] for p in lines) <= _INTERPRETER_SHARES[1] * ns:
            file, line = max(lines, key=running.__getitem__)
            yield ArrayLoop(
                file=file,
                line=line,
                victims=tuple(lines),
                gain=run.share(ns),
                time_ns=run.at_most(ns),
                saves_ns=run.at_most(ns),
            )


def _lines_with_elements(tables: Tables) -> set[Place]:
    """They have single elements in hand, or an array in a loop that indexes by its variable."""
    elements: dict[tuple[int, Place], float] = defaultdict(float)
    with_arrays = set()
    for row in tables.operands:
        if re.fullmatch(ARRAY_ELEMENTS, row.type):
            elements[row.process, (row.file, row.line)] += row.readings / row.of_readings
        elif row.type == ARRAY and row.readings >= _IN_HAND * row.of_readings:
            with_arrays.add((row.file, row.line))
    indexing = {place for place in with_arrays if _sets_elements(statements_of(tables).at(place))}
    return indexing | {place for (_, place), share in elements.items() if share >= _IN_HAND}


def _sets_elements(statement: Statement | None) -> bool:
    """As `out[y, x] = ...` does, in the innermost loop around it."""
    for loop in statement.loops[-1:] if statement else ():
        for node in ast.walk(loop.node):
            if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
                has_slice = any(isinstance(part, ast.Slice) for part in ast.walk(node.slice))
                if not has_slice and names_in([node.slice]) & names_in([loop.target]):
                    return True
    return False


def _own(sampled: SampledProcess, *states: str) -> Column:
    """Outside the Python code of other libraries."""
    is_numpy = matching(ARRAY_CODE)
    return sampled.time(states) * ~sampled.inside(
        lambda frame: frame.category == "library" and not is_numpy(frame)
    )


def describe(loop: ArrayLoop) -> Words:
    place, cost = labels.place(loop.file, loop.line), units.part_of_work(loop.time_ns, loop.gain)
    return Words(
        f"{place} works on the elements of a NumPy array one at a time, in Python. That takes {cost}.",
        "Vectorize it: compute on whole arrays or slices. If each step needs the one before, compile the "
        "loop with Numba, or run it on `tolist()`.",
    )


RULE = Rule(
    id="array_loop",
    needs=("samples", "operands"),
    detect=detect,
    describe=describe,
    checks="row-by-row work",
    explains=("hot_line",),
)

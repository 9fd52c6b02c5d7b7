"""A line that spends its time walking or shifting a long list."""

import ast
from collections.abc import Iterator

from proflens.analysis.source.statements import Statement, statements_of
from proflens.analysis.time.sampled_run import sampled_run
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.25
_LEAST_LENGTH = 200
_IN_HAND = 0.6  # of the line's readings


class ListSearch(Evidence, kw_only=True):
    time_ns: int
    expression: str
    shifts: bool  # it adds or removes the first item, rather than looks for one
    lengths: tuple[int, int]  # early and late

    def details(self) -> dict[str, object]:
        return {"items": max(self.lengths)}


def detect(tables: Tables) -> Iterator[ListSearch]:
    run = sampled_run(tables)
    lists = {
        (row.file, row.line): row.lengths
        for row in tables.operands
        if row.lengths and max(row.lengths) >= _LEAST_LENGTH and row.readings >= _IN_HAND * row.of_readings
    }
    if not lists:
        return
    lines = run.by_line(lambda sampled: sampled.time(["python", "native"]))
    for place, lengths in lists.items():
        statement = statements_of(tables).at(place) if run.matters(lines[place], _LEAST_SHARE) else None
        for walked, shifts in list(_walks(statement))[:1] if statement else ():
            yield ListSearch(
                expression=ast.unparse(walked),
                shifts=shifts,
                lengths=lengths,
                file=place[0],
                line=place[1],
                gain=run.share(lines[place]),
                time_ns=run.at_most(lines[place]),
                saves_ns=run.at_most(lines[place]),
            )


def _walks(statement: Statement) -> Iterator[tuple[ast.expr, bool]]:
    for node in (statement.node, *statement.nodes()):
        match node:
            case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[walked]):
                if isinstance(walked, ast.Name | ast.Attribute | ast.Subscript | ast.Call):
                    yield walked, False
            case ast.Call(func=ast.Attribute(value=walked, attr="index" | "count" | "remove"), args=[_, *_]):
                yield walked, False
            case (
                ast.Call(func=ast.Attribute(value=walked, attr="pop" | "insert"), args=[ast.Constant(0), *_])
                | ast.Delete(targets=[ast.Subscript(value=walked, slice=ast.Constant(0))])
            ):
                yield walked, True


def describe(search: ListSearch) -> Words:
    place, name = labels.place(search.file, search.line), labels.quoted(search.expression)
    early, late = search.lengths
    size = f"{name}, a list of about {units.count(int(float(f'{max(early, late):.2g}')))} items"
    does = "moves every item of" if search.shifts else "searches item by item through"
    message = f"{place} {does} {size}. That takes {units.part_of_work(search.time_ns, search.gain)}"
    message += ", and each pass is slower as the list grows." if late >= 1.25 * early else "."
    if search.shifts:
        advice = "Use a `collections.deque`, whose `popleft` and `appendleft` move nothing."
    else:
        advice = "Keep the items in a `set` or a `dict`, which finds one without a search."
    return Words(message, advice, (search.expression,))


RULE = Rule(
    id="list_search",
    needs=("samples", "operands"),
    detect=detect,
    describe=describe,
    checks="slowing loops",
    explains=("hot_line", "slowing_loop"),
)

"""Every part of a profile in brief: about two screens, however large it is."""

from collections.abc import Callable, Iterable, Iterator

from proflens.analysis.time.trees import folded, summed_outline, summed_tree
from proflens.model.tables import Tables
from proflens.views import findings, overview
from proflens.views.memory import allocator, failures, peaks, resident
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record
from proflens.views.time import calls, hot_functions, hot_lines, lines, marks
from proflens.views.torch import activity, modules, steps

_TREE_ROWS = 30
_RANGE_ROWS = 15
_COLD_SHARE = 0.01


def tree_parts(tables: Tables) -> Iterator[Part]:
    """Beside lines, only the ranges, unless components were asked for: those are measured on calls."""
    if tables.lines and not any(call.metrics and call.kind != "range" for call in tables.calls):
        if not any(call.kind == "range" for call in tables.calls):
            return
        nodes = folded(summed_tree(tables), lambda node: node.call.kind != "range")
    else:
        nodes = list(summed_outline(tables))
    title = "Ranges" if all(node.call.kind == "range" for node in nodes) else "Calls"
    rows = _RANGE_ROWS if tables.lines else _TREE_ROWS
    yield from calls.tree_parts(
        tables, nodes, title=title, rows=rows, cold_share=_COLD_SHARE, hard_limit=True
    )


# In the order of the report. Each yields nothing for a profile without its data.
SECTIONS: list[Callable[[Tables], Iterable[Part]]] = [
    failures.parts,
    findings.parts,
    hot_lines.parts,
    steps.summary_parts,
    modules.summary_parts,
    resident.summary_parts,
    peaks.peak_parts,
    peaks.split_parts,
    activity.summary_parts,
    tree_parts,
    hot_functions.parts,
    allocator.parts,
]


def parts(tables: Tables) -> Iterator[Part]:
    if modules.leads(tables):
        yield from modules.parts(tables)
        return
    yield from overview.opening(tables)
    body = list(marks.explained(tables, (part for section in SECTIONS for part in section(tables))))
    yield from body or (Heading("Nothing was measured"), Paragraph(lines.NO_LINES))
    if body:
        yield more(tables)
    yield from overview.notices(tables)


def more(tables: Tables, *first: str) -> Paragraph:
    needs = {
        "lines": "lines",
        "calls": "calls",
        "modules": "modules",
        "memory": "peaks",
        "operators": "operators",
    }
    needs |= {} if tables.complete else {"stacks": "positions"}
    views = [*first, *(view for view, table in needs.items() if getattr(tables, table))]
    return Paragraph(f"More: `proflens report FILE --view {'|'.join(views)}`", "faint")


def records(tables: Tables) -> list[Record]:
    if modules.leads(tables):
        return modules.records(tables)
    return lines.records(tables) or calls.records(tables)

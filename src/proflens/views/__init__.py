"""Sorted, pruned and labelled rows, computed once for every reporter.

A view is a module with two functions. `parts(tables)` gives what people read, in text and Markdown;
without data it gives a paragraph on how to record some. `records(tables)` gives the unrounded rows for CSV.
The JSON report is the same for every view: its keys are in `document.SECTIONS`.
"""

import importlib
from collections.abc import Iterable
from typing import Any, Protocol, cast

from proflens.base.errors import ProflensError
from proflens.model.tables import Tables
from proflens.views.parts import Part

VIEWS = {
    "summary": "the findings, the hottest lines and the peak, on one screen; a traced run shows details",
    "details": "every part in brief, with the source of the functions that matter",
    "lines": "every measured line",
    "calls": "the call tree",
    "modules": "each torch module, forward and backward",
    "memory": "memory over time, and what was alive at the peak",
    "operators": "steps, operators, kernels and collectives",
    "ranks": "the ranks of a job side by side: who works and who waits",
    "stacks": "where each thread and task was at the end, or is now in a running job",
}
_FOLDERS = {
    "lines": "time.",
    "calls": "time.",
    "ranks": "time.",
    "stacks": "time.",
    "modules": "torch.",
    "operators": "torch.",
}


class View(Protocol):
    def parts(self, tables: Tables) -> Iterable[Part]: ...

    def records(self, tables: Tables) -> list[dict[str, Any]]: ...


def find_view(name: str) -> View:
    if name not in VIEWS:
        raise ProflensError(f"unknown view {name!r}; choose from {', '.join(VIEWS)}")
    return cast(View, importlib.import_module(f"proflens.views.{_FOLDERS.get(name, '')}{name}"))

"""Asking for results while the program runs. The reading side, with numpy, is imported only then."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from proflens.base.files import replace_whole
from proflens.compat.timemory._components import WALL_CLOCK, names_in
from proflens.compat.timemory._recording import recording
from proflens.compat.timemory._tracing import tracing
from proflens.recorder.extension import native

if TYPE_CHECKING:
    from proflens.compat.timemory._graphs import Graphs

_Result = TypeVar("_Result")


def get(hierarchy: bool = False, components: object = ()) -> dict[str, Any]:
    """Plain data, by component name and, in the layout of timemory 3.1, under `ranks`."""

    def serialize(graphs: Graphs) -> dict[str, Any]:
        from proflens.compat.timemory import _ranks, _serialize

        return _serialize.both_shapes(_ranks.gathered(graphs), hierarchy)

    return _from_graphs(serialize, components)


def get_text(components: object = ()) -> str:
    def tables(graphs: Graphs) -> str:
        from proflens.compat.timemory import _table

        return "\n".join(_table.table(component, entries) for component, entries in graphs.items() if entries)

    return _from_graphs(tables, components)


def size(components: object = ()) -> dict[str, int]:
    """The number of entries of each component that has data or is asked for."""
    sizes = _from_graphs(
        lambda graphs: {c.name: len(found) for c, found in graphs.items() if found}, components
    )
    return dict.fromkeys(names_in(components, results=True), 0) | sizes


def report(filename: str | os.PathLike[str] = "") -> None:
    """Prints the tables, or writes them to a file."""
    native.call_unrecorded(_report, filename)


def _report(filename: str | os.PathLike[str]) -> None:
    if not filename:
        return print(get_text(), end="")
    with replace_whole(filename) as stream:
        stream.write(get_text().encode())


def clear(components: object = ()) -> None:
    """Forgets the results of these components, or of all."""
    names = names_in(components, results=True)
    if names or not components:
        recording.clear(names)
    if WALL_CLOCK in names or not components:
        tracing.clear()


def _from_graphs(use: Callable[[Graphs], _Result], components: object) -> _Result:
    def read() -> _Result:
        from proflens.compat.timemory import _graphs

        return use(_graphs.current(names_in(components, results=True) if components else None))

    return native.call_unrecorded(read)

"""The operators of our own recordings, by line, by module and by shapes."""

from collections.abc import Iterator

from proflens.analysis.torch.operator_places import Caller, by_line, by_module, merged_places, merged_shapes
from proflens.model.tables import Tables
from proflens.views.columns import fraction
from proflens.views.parts import Column, Heading, Part, Row, Table
from proflens.views.records import Record, record
from proflens.wording import labels, units

_ROWS = 10
_NAMED = 2  # operators of one line or module


def place_records(tables: Tables) -> list[Record]:
    """Operators by line, module, and whether they ran in a `backward` pass."""
    return [record(row) for row in merged_places(tables)]


def shape_records(tables: Tables) -> list[Record]:
    """Operators by their first four tensors. A thread keeps its first 4,096 such rows."""
    return [
        record(row) | {"input_shapes": [list(shape) for shape in row.input_shapes]}
        for row in merged_shapes(tables)
    ]


def parts(tables: Tables, limit: int = _ROWS) -> Iterator[Part]:
    whole = sum(row.self_ns for row in tables.operator_places)
    lines = {labels.place(file, line) or file: caller for (file, line), caller in by_line(tables).items()}
    yield from _caller_parts("Line", lines, whole, limit)
    modules = by_module(tables)
    several = len({model for model, _ in modules}) > 1
    named = {labels.module_name(*key, with_model=several): caller for key, caller in modules.items()}
    yield from _caller_parts("Module", named, whole, limit)
    yield from _shape_parts(tables, whole, limit)


def _caller_parts(title: str, callers: dict[str, Caller], whole: int, limit: int) -> Iterator[Part]:
    if not callers:
        return
    columns = [Column("Forward", "duration"), Column("Backward", "duration"), Column("Share", "share")]
    columns += [
        Column("Calls", "count", spare=1),
        Column(title, "place"),
        Column("Mostly", "name", clip=True),
    ]
    rows = [
        Row(
            [
                caller.forward_ns or None,
                caller.backward_ns or None,
                fraction(caller.time_ns, whole),
                caller.counts.total(),
                name,
                _mostly(caller),
            ]
        )
        for name, caller in list(callers.items())[:limit]
    ]
    yield Heading(f"Operators by {title.lower()}", _first(len(callers), limit))
    yield Table(columns, rows).measured()


def _mostly(caller: Caller) -> str:
    return ", ".join(
        f"{name.removeprefix('aten::')} {units.share(fraction(ns, caller.time_ns) or 0)}"
        for name, ns in caller.times.most_common(_NAMED)
    )


def _shape_parts(tables: Tables, whole: int, limit: int) -> Iterator[Part]:
    found = [row for row in merged_shapes(tables) if row.input_shapes and row.count]
    if not found:
        return
    columns = [Column("Self", "duration"), Column("Share", "share"), Column("Calls", "count")]
    columns += [Column("Per call", "duration", spare=1), Column("Operator", "name")]
    columns += [Column("Type", "label", spare=2), Column("Inputs", "name", clip=True)]
    rows = [
        Row(
            [
                row.self_ns,
                fraction(row.self_ns, whole),
                row.count,
                row.self_ns / row.count,
                row.name,
                ", ".join(dict.fromkeys(row.input_dtypes)),
                ", ".join("x".join(map(str, shape)) or "scalar" for shape in row.input_shapes),
            ]
        )
        for row in found[:limit]
    ]
    yield Heading("Operators by shapes", _first(len(found), limit))
    yield Table(columns, rows)


def _first(count: int, limit: int) -> str:
    return f"the first {limit} of {count:,}" if count > limit else ""

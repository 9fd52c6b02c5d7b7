"""The tables of a profile as pandas data frames, in nanoseconds and bytes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from proflens.analysis.memory.allocations import Window, blocks_in, operator_memory, owner_names
from proflens.base.errors import ProflensError
from proflens.model.nesting import nearest, pick
from proflens.model.spans import Spans
from proflens.model.streams import ABSENT, Column
from proflens.model.tables import Tables
from proflens.views import document, memory
from proflens.views.records import Record, flat_rows, origins, record

# Rows of the JSON report, or the columns of one process and device at a time.
Piece = list[Record] | dict[str, Any]

_NOT_TABLES = ("schema", "complete", "notices")


def data_frame(tables: Tables, table: str) -> Any:
    """Both hold the rows above, with dotted names for nested keys, such as `memory.cpu.rise`.

    `to_pandas` takes the name of a section, or one of these:

    - `memory_curve`: each point's `live`, `reserved`, `resident` and `relative`, and its width `bucket_ns`
    - `memory_events`: each block's `bytes`, `allocated_ns` and `released_ns`
    - `memory_stats`: each operator's or call's `name`, `calls`, `net`, `blocks` and `allocated`, and without
      callees `self_net`, `self_blocks` and `self_allocated`
    - `blocks`: those alive at any process's peak
    - `kernels`: each kernel's `kind`, `name` and `stream`, and where it was launched

    In CSV, a view gives the section of its name. `summary` gives `lines`, or else `calls`, or `modules` for
    `profile_model` and a selection. `memory` gives the curve, and `ranks` each rank's `host`, `ending`,
    `working_ns`, `waiting_ns` and `peak_rss`, net of overhead. A view without data has one column, `notice`.
    """
    names = sorted({*document.SECTIONS, *_TABLES} - set(_NOT_TABLES))
    if table not in names:
        raise ProflensError(f"unknown table {table!r}; choose from {', '.join(names)}")
    try:
        import pandas
    except ImportError:
        raise ProflensError("to_pandas() needs pandas: pip install pandas") from None
    pieces = list(_TABLES[table](tables)) if table in _TABLES else [_section(tables, table)]
    frames = [_frame(pandas, piece) for piece in pieces]
    return pandas.concat(frames, ignore_index=True) if frames else pandas.DataFrame()


def _frame(pandas: Any, piece: Piece) -> Any:
    """Integers stay integers where some are missing: a float cannot hold a time since 1970."""
    if isinstance(piece, list):
        names, flat = flat_rows(piece)
        cells = {name: pandas.Series([row.get(name) for row in flat], dtype=object) for name in names}
        return pandas.DataFrame(cells).convert_dtypes()
    return pandas.DataFrame(
        {
            name: pandas.arrays.IntegerArray(column, column == ABSENT)
            if isinstance(column, np.ndarray)
            else column
            for name, column in piece.items()
        }
    )


def _section(tables: Tables, name: str) -> list[Record]:
    found = document.SECTIONS[name](tables) or []
    if name == "memory" and isinstance(found, dict):
        return [{"device": d, **{k: v for k, v in row.items() if k != "blocks"}} for d, row in found.items()]
    return [found] if isinstance(found, dict) else found


def _looked_up(values: Sequence[Any], rows: Any) -> list[Any]:
    return [values[row] if row >= 0 else None for row in rows.tolist()]


def _place_columns(places: Sequence[tuple[str, int]], rows: Any) -> Record:
    lines: Column = np.array([line for _, line in places], np.int64)
    return {
        "file": _looked_up([file for file, _ in places], rows),
        "line": pick(lines, rows.clip(-1), ABSENT),
    }


def _blocks(tables: Tables) -> Iterator[Piece]:
    origin_of = origins(tables)
    yield [{**origin_of[block.process], **record(block)} for block in tables.blocks]


def _memory_events(tables: Tables) -> Iterator[Piece]:
    for events in tables.memory_events:
        blocks = blocks_in(events, Window())
        yield {
            **origins(tables)[events.process],
            "device": events.device,
            "operator": owner_names(tables, events, blocks.allocation),
            "bytes": blocks.bytes,
            "allocated_ns": blocks.allocated_ns,
            "released_ns": blocks.released_ns,
            **_place_columns(events.places, pick(events.place, blocks.allocation)),
        }


def _memory_stats(tables: Tables) -> Iterator[Piece]:
    for events in tables.memory_events:
        origin = {**origins(tables)[events.process], "device": events.device}
        yield [{**origin, **row._asdict()} for row in operator_memory(tables, events, Window())]


def _kernels(tables: Tables) -> Iterator[Piece]:
    spans_of = {spans.process: spans for spans in tables.operator_spans}
    for kernels in tables.kernels:
        spans = spans_of[kernels.process]
        yield {
            **origins(tables)[kernels.process],
            "device": kernels.device,
            "stream": kernels.stream,
            **_labels(kernels.labels, kernels.label),
            "start_ns": kernels.start_ns,
            "time_ns": kernels.end_ns - kernels.start_ns,
            "operator": _enclosing(spans, kernels.launch, spans.of_kind("operator")),
            "range": _enclosing(spans, kernels.launch, spans.of_kind("range", "step")),
            **_place_columns(spans.places, pick(spans.place, kernels.launch)),
        }


def _labels(labels: Sequence[tuple[str, str]], rows: Any) -> Record:
    return {key: _looked_up([label[n] for label in labels], rows) for n, key in enumerate(("kind", "name"))}


def _enclosing(spans: Spans, rows: Any, wanted: Any) -> list[str | None]:
    found = pick(nearest(spans.parent, wanted), rows)
    return _looked_up([name for _, name in spans.labels], pick(spans.label, found))


_TABLES: dict[str, Callable[[Tables], Iterator[Piece]]] = {
    "blocks": _blocks,
    "kernels": _kernels,
    "memory_curve": lambda tables: iter([memory.records(tables)]),
    "memory_events": _memory_events,
    "memory_stats": _memory_stats,
}

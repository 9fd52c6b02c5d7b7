"""A view's parts as data. Figures are written out here, so the page shows the terminal's very digits."""

from collections.abc import Iterable
from numbers import Real

from proflens.views.parts import Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record
from proflens.wording.labels import pieces
from proflens.wording.states import Split


def encoded(parts: Iterable[Part]) -> list[Record]:
    """Without the drawings in characters: the page has charts of its own."""
    found: list[Record] = []
    for part in parts:
        if isinstance(part, Heading):
            found.append(
                {
                    "type": "heading",
                    "text": part.text,
                    "detail": part.detail,
                    "level": part.level,
                    "role": part.role,
                }
            )
        elif isinstance(part, Paragraph):
            found.append({"type": "paragraph", "pieces": pieces(part.text, part.quotes), "tone": part.tone})
        elif isinstance(part, Table) and part.rows:
            found.append(table(part))
    return found


def table(whole: Table) -> Record:
    measured = whole.measured()
    columns = [
        {
            "title": column.title,
            "kind": column.kind,
            "numeric": column.numeric,
            "spare": column.spare,
            "clip": column.clip or column.height == 1,
        }
        for column in measured.columns
    ]
    return {"type": "table", "columns": columns, "rows": [_row(measured, row) for row in measured.rows]}


def _row(table: Table, row: Row) -> Record:
    return {
        "cells": [column.write(value) for column, value in zip(table.columns, row.cells, strict=True)],
        "values": [_for_sorting(value) for value in row.cells],
        "tone": row.tone,
        "depth": row.depth,
        "states": {n: shares(cell) for n, cell in enumerate(row.cells) if isinstance(cell, Split)},
    }


def shares(split: Split | None) -> dict[str, float] | None:
    return None if split is None else {state: round(share, 3) for state, share in split.shares.items()}


def _for_sorting(value: object) -> float | None:
    """Six digits order the rows, and more would only make the file larger."""
    return float(f"{float(value):.6g}") if isinstance(value, Real) else None

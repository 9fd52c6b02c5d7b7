"""Fitting parts of a report into a number of lines, on a terminal of the usual width."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from proflens.views.parts import Heading, Paragraph, Part, Table

WIDTH = 80
_SPARE = 7  # a column as spare as this rarely fits


def height(parts: Iterable[Part]) -> int:
    """With each table `cut`, so that a row is one line."""
    return sum(map(_height, parts))


def _height(part: Part) -> int:
    if isinstance(part, Heading):  # with the blank line before it
        fits = not part.detail or len(part.text) + len(part.detail) + 4 <= WIDTH
        return 1 + _wrapped(part.text, WIDTH) + (0 if fits else _wrapped(part.detail, WIDTH))
    if isinstance(part, Paragraph):
        return _wrapped(part.text, WIDTH - part.indent)
    if isinstance(part, Table):
        has_long_title = any(column.numeric and len(column.title) > 9 for column in part.columns)
        return len(part.rows) + any(column.title for column in part.columns) + has_long_title
    return len(part.draw(WIDTH, True))


def _wrapped(text: str, width: int) -> int:
    return len(textwrap.wrap(text, width, break_on_hyphens=False))


def cut(parts: Iterable[Part], rows: int, *, notes: bool) -> Iterator[Part]:
    """With the first rows of each table, and with or without the sentences beside them."""
    for part in parts:
        if isinstance(part, Table):
            if rows:
                yield _brief(Table(part.columns, part.rows[:rows]))
        elif notes or isinstance(part, Heading):
            yield part


def _brief(table: Table) -> Table:
    kept = [n for n, column in enumerate(table.columns) if column.spare < _SPARE or column.lists]
    rows = [replace(row, cells=[row.cells[n] for n in kept]) for row in table.rows]
    return Table([replace(table.columns[n], height=1) for n in kept], rows).measured()


def fitted(order: Sequence[str], offers: Iterable[tuple[str, Iterable[Part]]], lines: int) -> list[Part]:
    """The named sections, in that order. An offer replaces a section's last one, if the whole still fits."""
    chosen: dict[str, list[Part]] = {name: [] for name in order}
    for name, parts in offers:
        trial = chosen | {name: list(parts)}
        if height(part for section in trial.values() for part in section) <= lines:
            chosen = trial
    return [part for section in chosen.values() for part in section]

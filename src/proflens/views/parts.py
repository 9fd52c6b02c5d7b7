"""What a view is made of. Reporters know these parts, and nothing of what they mean.

Any string may be a user's: reporters escape it, views never do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from proflens.model.rows import Role
from proflens.wording import units

# `name` and `code` give way when room is short; `place` too, but it keeps its end.
Kind = Literal[
    "name", "place", "code", "label", "sparkline", "count", "duration", "size", "change", "share", "figure"
]
Tone = Literal["plain", "strong", "faint", "warning"]

_WRITERS: dict[Kind, Callable[[Any], str]] = {
    "count": units.count,
    "duration": units.duration,
    "size": units.size,
    "change": units.change,
    "share": units.share,
    "figure": str,  # a number that the view has written out itself
}


class Rough(int):
    """A cell whose figure may be far off. It is written with a mark."""


@dataclass(frozen=True)
class Heading:
    text: str
    detail: str = ""
    level: int = 1
    role: Role | None = None  # whose figures follow, so that a link opens the same processes


@dataclass(frozen=True)
class Paragraph:
    """Backticks quote code. A user's text goes between them through `labels.quoted`."""

    text: str
    tone: Tone = "plain"
    indent: int = 0  # in a terminal
    hanging: bool = False  # the first line is not indented
    # Where a user's text stands outside backticks: all the code that is quoted. Other backticks are text.
    quotes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Column:
    title: str
    kind: Kind
    spare: int = 0  # above 0 it may be left out of a narrow terminal, the highest first
    clip: bool = False  # long cells are cut short, rather than wrapped
    height: int = 6  # the most lines that a wrapped cell takes; at 1, a long cell loses its middle
    lists: bool = False  # cells are lists with commas, of which a narrow terminal shows the first items

    @property
    def numeric(self) -> bool:
        return self.kind in _WRITERS

    def write(self, value: Any) -> str:
        text = "" if value is None else _WRITERS.get(self.kind, str)(value)
        return f"~{text}" if isinstance(value, Rough) else text


@dataclass(frozen=True)
class Code:
    """A cell that is line `number` of `text`: highlighting a line needs those before it."""

    text: Sequence[str]
    number: int  # an index into `text`

    @staticmethod
    def alone(line: str | None) -> "Code | None":
        return Code([line.strip()], 0) if line else None

    def __str__(self) -> str:
        return self.text[self.number]


@dataclass(frozen=True)
class Row:
    cells: Sequence[Any]  # raw values; None where nothing was measured
    tone: Tone = "plain"  # a faint row is cut short where others wrap
    depth: int = 0  # indents the row's `name` cell


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Row]

    def measured(self) -> "Table":
        """Without the columns that have no value at all."""
        kept = [n for n in range(len(self.columns)) if any(row.cells[n] is not None for row in self.rows)]
        rows = [Row([row.cells[n] for n in kept], row.tone, row.depth) for row in self.rows]
        return Table([self.columns[n] for n in kept], rows)


@dataclass(frozen=True)
class Drawing:
    """Lines of characters, such as a chart. `draw` gets the width, and whether it must keep to ASCII."""

    draw: Callable[[int, bool], Sequence[str]]


Part = Heading | Paragraph | Table | Drawing

"""The terminal report."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.text import Text

from proflens.model.tables import Tables
from proflens.reporters.escaping import encoding_of, visible
from proflens.reporters.text.colours import TONES, Painter
from proflens.reporters.text.table import TableWriter
from proflens.views import View
from proflens.views.parts import Drawing, Heading, Paragraph, Part, Table

_DEFAULT_WIDTH = 80
_NARROWEST = 40
_NAMED_COLUMNS = 7  # of those that were left out


def write(tables: Tables, view: View, stream: TextIO) -> None:
    write_parts(view.parts(tables), stream)


def write_parts(parts: Iterable[Part], stream: TextIO, width: int | None = None) -> None:
    terminal = _Terminal(stream, max(width, _NARROWEST) if width else _width(stream))
    previous: Part | None = None
    for part in parts:
        if previous is not None and _stands_apart(part, previous):
            stream.write("\n")
        terminal.write(part)
        previous = part
    terminal.finish(after_table=isinstance(previous, Table))


def _stands_apart(part: Part, previous: Part) -> bool:
    closing_note = isinstance(part, Paragraph) and part.tone == "faint"
    return isinstance(part, Heading) or (closing_note and isinstance(previous, Table))


class _Terminal:
    def __init__(self, stream: TextIO, width: int) -> None:
        self._stream = stream
        self._encoding = encoding_of(stream)
        self._ascii_only = visible("─…▁⣿", self._encoding) != "─…▁⣿"
        self._width = width
        # Rich only wraps and styles text: if it wrote, a closed pipe would make it exit the program.
        self._console = Console(file=io.StringIO(), width=self._width, height=25, force_jupyter=False)
        self._painter = Painter(self._console, self._encoding, _wants_colour(stream))
        self._tables = TableWriter(self._painter, self._width, self._encoding, self._ascii_only)

    def write(self, part: Part) -> None:
        lines = (
            self._tables.lines(part)
            if isinstance(part, Table)
            else map(self._painter.text, self._lines(part))
        )
        self._stream.write("".join(f"{line.rstrip()}\n" for line in lines))

    def _lines(self, part: Heading | Paragraph | Drawing) -> Iterator[Text]:
        if isinstance(part, Heading):
            yield from self._heading(part).wrap(self._console, self._width)
        elif isinstance(part, Paragraph):
            text = self._text(part.text, TONES[part.tone])
            for number, line in enumerate(text.wrap(self._console, self._width - part.indent)):
                yield Text.assemble(" " * (0 if part.hanging and not number else part.indent), line)
        else:
            yield from (self._text(line[: self._width]) for line in part.draw(self._width, self._ascii_only))

    def finish(self, *, after_table: bool) -> None:
        if left_out := sorted(self._tables.left_out, key=self._tables.left_out.__getitem__):
            named = ", ".join(left_out[:_NAMED_COLUMNS]) + (", ..." if left_out[_NAMED_COLUMNS:] else ".")
            self._stream.write("\n" * after_table)
            self.write(Paragraph(f"A wider terminal also shows: {named}", "faint"))

    def _heading(self, heading: Heading) -> Text:
        text = Text.assemble(self._text(heading.text, "bold" if heading.level == 1 else "bold cyan"))
        if heading.detail:
            detail = self._text(heading.detail, "dim" if heading.level == 1 else "")
            fits = text.cell_len + detail.cell_len + 4 <= self._width
            text.append_text(Text.assemble("  (", detail, ")") if fits else Text.assemble("\n", detail))
        return text

    def _text(self, text: str, style: str = "") -> Text:
        return Text(visible(text, self._encoding), style)


def _is_standard(stream: TextIO) -> bool:
    return stream is sys.stdout or stream is sys.stderr


def _wants_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    if os.environ.get("FORCE_COLOR", "") not in ("", "0") and _is_standard(stream):
        return True
    return hasattr(stream, "isatty") and stream.isatty() and os.environ.get("TERM") != "dumb"


def _width(stream: TextIO) -> int:
    columns = os.environ.get("COLUMNS", "")
    width = int(columns) if columns.isdecimal() else 0
    if not width:
        with suppress(OSError, ValueError, AttributeError):  # no terminal
            width = os.get_terminal_size(stream.fileno()).columns
    return max(width or _DEFAULT_WIDTH, _NARROWEST)

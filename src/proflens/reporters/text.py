"""The terminal report."""

import io
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TextIO

from rich.console import Console
from rich.text import Text

from proflens.model.tables import Tables
from proflens.reporters.escaping import encoding_of, visible
from proflens.reporters.text_table import TONES, TableWriter
from proflens.views import View
from proflens.views.parts import Heading, Paragraph, Part, Table

_DEFAULT_WIDTH = 80
_NARROWEST = 40
_NAMED_COLUMNS = 7  # of those that were left out


def write(tables: Tables, view: View, stream: TextIO) -> None:
    write_parts(view.parts(tables), stream)


def write_parts(parts: Iterable[Part], stream: TextIO) -> None:
    terminal = _Terminal(stream)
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
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._encoding = encoding_of(stream)
        self._ascii_only = visible("─…▁⣿", self._encoding) != "─…▁⣿"
        colour = _wants_colour(stream)
        # Rich draws into a buffer: on a closed pipe it would exit the program.
        self._console = Console(
            file=io.StringIO(),
            width=_width(stream),
            height=25,
            color_system="standard" if colour else None,
            force_terminal=colour,
            force_jupyter=False,
        )
        self._tables = TableWriter(self._console, self._encoding, self._ascii_only)

    def write(self, part: Part) -> None:
        console = self._console
        with console.capture() as captured:
            if isinstance(part, Heading):
                console.print(self._heading(part))
            elif isinstance(part, Paragraph):
                self._paragraph(part)
            elif isinstance(part, Table):
                self._tables.write(part)
            else:
                for line in part.draw(console.width, self._ascii_only):
                    console.print(self._text(line), no_wrap=True, overflow="crop")
        self._stream.write("".join(f"{line.rstrip()}\n" for line in captured.get().split("\n")[:-1]))

    def finish(self, *, after_table: bool) -> None:
        if left_out := sorted(self._tables.left_out, key=self._tables.left_out.__getitem__):
            named = ", ".join(left_out[:_NAMED_COLUMNS]) + (", ..." if left_out[_NAMED_COLUMNS:] else ".")
            self._stream.write("\n" * after_table)
            self.write(Paragraph(f"A wider terminal also shows: {named}", "faint"))

    def _paragraph(self, paragraph: Paragraph) -> None:
        console, text = self._console, self._text(paragraph.text, TONES[paragraph.tone])
        for number, line in enumerate(text.wrap(console, console.width - paragraph.indent)):
            margin = 0 if paragraph.hanging and not number else paragraph.indent
            console.print(Text.assemble(" " * margin, line), no_wrap=True, overflow="crop")

    def _heading(self, heading: Heading) -> Text:
        text = Text.assemble(self._text(heading.text, "bold" if heading.level == 1 else "bold cyan"))
        if heading.detail:
            detail = self._text(heading.detail, "dim" if heading.level == 1 else "")
            fits = text.cell_len + detail.cell_len + 4 <= self._console.width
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

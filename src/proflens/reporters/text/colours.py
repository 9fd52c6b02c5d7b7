"""Styles and syntax highlighting as a terminal's escape codes, or as nothing where there is no colour."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from rich.color import ColorSystem
from rich.console import Console
from rich.style import Style
from rich.text import Text

from proflens.reporters.escaping import visible
from proflens.views.parts import Code, Tone

TONES: dict[Tone, str] = {"plain": "", "strong": "bold", "faint": "dim", "warning": "yellow"}


class Painter:
    def __init__(self, console: Console, encoding: str, has_colour: bool) -> None:
        self._console, self._encoding, self.has_colour = console, encoding, has_colour
        self._last: tuple[Sequence[str], list[Text]] = ((), [])  # the rows of a table share their source

    def plain(self, text: str, style: str) -> str:
        return _coloured(text, Style.parse(style)) if self.has_colour and style else text

    def text(self, text: Text) -> str:
        if not self.has_colour or not text.spans:
            return self.plain(text.plain, str(text.style))
        return "".join(_coloured(piece.text, piece.style) for piece in text.render(self._console))

    def highlighted(self, code: Code) -> Text:
        if self._last[0] is not code.text:
            source = "\n".join(visible(line, self._encoding) for line in code.text)
            self._last = code.text, list(_python().highlight(source).split("\n", allow_blank=True))
        return self._last[1][code.number].copy()


def _coloured(text: str, style: Style | None) -> str:
    return style.render(text, color_system=ColorSystem.STANDARD) if style else text


@cache
def _python() -> Any:
    from rich.syntax import Syntax  # with its lexers it is slow to import, and pipes never need it

    return Syntax(
        "", Syntax("", "python").lexer or "python", theme="ansi_dark"
    )  # a name is looked up each time

"""The screens of `watch`, as lines that fit a terminal, and what its keys do."""

import io
from collections.abc import Iterable
from typing import TextIO

from proflens.model.rows import Process
from proflens.reporters import text
from proflens.reporters.escaping import encoding_of
from proflens.views.live import Live
from proflens.views.parts import Drawing, Heading, Paragraph, Part

_FINDING_LINES = 5
_LEAST_LINES, _MOST_LINES = 3, 12
_OVERVIEW_KEYS = "Enter: stacks   q: quit"
_STACKS_KEYS = "Up/Down, Space: scroll   Left/Right: process   Enter: back   q: quit"


class _Page(io.StringIO):
    """It is written to as if it were that terminal."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        self._terminal = terminal

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return encoding_of(self._terminal)

    def isatty(self) -> bool:
        return self._terminal.isatty()


class Screen:
    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._chosen: tuple[str | None, int | None] | None = None  # a host and a pid outlast each reading
        self._shows_stacks, self._scroll, self._width, self._height = False, 0, 80, 24

    def _process(self, live: Live) -> Process | None:
        return next((p for p in live.processes if (p.host, p.pid) == self._chosen), None)

    def press(self, key: str, live: Live) -> None:
        page = self._height - 4
        steps = {"up": -1, "k": -1, "down": 1, "j": 1, "page up": -page, "page down": page, " ": page}
        if key in ("enter", "s") or (key == "escape" and self._shows_stacks):
            self._shows_stacks, self._scroll = not self._shows_stacks, 0
        elif key == "escape":
            self._chosen = None
        elif key in ("left", "right"):
            self._move(live, 1 if key == "right" else -1)
        elif key in steps and self._shows_stacks:
            self._scroll = max(self._scroll + steps[key], 0)
        elif key in steps:
            self._move(live, steps[key])

    def _move(self, live: Live, step: int) -> None:
        """Above the first process is the whole job."""
        choices = [None, *((p.host, p.pid) for p in live.processes if live.processes[1:])]
        position = choices.index(self._chosen) if self._chosen in choices else 0
        self._chosen, self._scroll = choices[min(max(position + step, 0), len(choices) - 1)], 0

    def lines(self, live: Live, width: int, height: int) -> list[str]:
        self._width, self._height = width, height
        room = max(height - 2, 1)
        body = self._stacks(live, room) if self._shows_stacks else self._overview(live, room)
        keys = "Up/Down: choose a process   " * bool(live.processes[1:]) + _OVERVIEW_KEYS
        footer = self._written([Paragraph(_STACKS_KEYS if self._shows_stacks else keys, "faint")])[:1]
        return [self._title(live), *body[:room], *[""] * (room - len(body)), *footer][:height]

    def last_lines(self, live: Live, width: int, height: int) -> list[str]:
        """What stays in the terminal afterwards."""
        self._width = width
        return [self._title(live), *self._overview(live, height - 4)]

    def _title(self, live: Live) -> str:
        title, extent = live.title(), live.extent()
        room = max(self._width - len(extent) - 4, 10)
        return self._written(
            [
                Heading(
                    title
                    if len(title) <= room
                    else f"{title[: room // 4]}...{title[room // 4 + 3 - room :]}",
                    extent,
                )
            ]
        )[0]

    def _written(self, parts: Iterable[Part]) -> list[str]:
        page = _Page(self._terminal)
        text.write_parts(parts, page, width=self._width)
        return page.getvalue().splitlines()

    def _overview(self, live: Live, room: int) -> list[str]:
        chosen, findings = self._process(live), self._written(live.findings())
        if findings[_FINDING_LINES:]:
            more = f"  ... `proflens report` has the rest of {len(live.alarms)} findings, and what to do."
            findings[_FINDING_LINES - 1 :] = self._written([Drawing(lambda *_: [more])])
        top = [*findings, "", *self._written(live.figures(chosen)), ""]
        wanted = len(live.processes) + 2 if live.processes[1:] else 0
        most = min(max(room - len(top) - 1 - wanted, _LEAST_LINES), _MOST_LINES)
        top += self._written([live.lines(chosen, most)])
        return [*top, "", *self._processes(live, chosen, room - len(top) - 1)] if wanted else top

    def _processes(self, live: Live, chosen: Process | None, room: int) -> list[str]:
        heading, *rows = self._written([live.table(chosen)])
        if len(rows) < room:
            return [heading, *rows]
        shown = max(room - 2, 1)
        first = min(max((live.processes.index(chosen) if chosen else 0) - shown // 2, 0), len(rows) - shown)
        where = Paragraph(f"{first + 1} to {first + shown} of {len(rows):,}", "faint", indent=2)
        return [heading, *rows[first : first + shown], *self._written([where])]

    def _stacks(self, live: Live, room: int) -> list[str]:
        lines = ["", *self._written(live.stacks(self._process(live)))]
        self._scroll = min(self._scroll, max(len(lines) - room, 0))
        return lines[self._scroll :]

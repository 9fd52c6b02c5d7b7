"""A terminal that is taken over whole, and always handed back as it was."""

import os
import re
import select
import signal
import sys
import termios
import tty
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

# The other screen, without a cursor; and a line that is too long is cut, not wrapped.
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"
_KEY = re.compile(rb"\x1b[\[O][0-9;]*[A-Za-z~]|.", re.DOTALL)
_NAMES = {"A": "up", "B": "down", "C": "right", "D": "left", "5~": "page up", "6~": "page down"}
_NAMES |= {"\r": "enter", "\n": "enter", "\x1b": "escape"}


def is_present() -> bool:
    return sys.stdout.isatty() and os.environ.get("TERM") != "dumb"


class Terminal:
    def __init__(self) -> None:
        self._settings: list[Any] | None = None
        self._drawn: list[str] = []
        self._drawn_at = self.size()

    def __enter__(self) -> Self:
        self._take()
        self._on_stop = signal.signal(signal.SIGTSTP, self._suspend)
        return self

    def __exit__(self, *exception: object) -> None:
        signal.signal(signal.SIGTSTP, self._on_stop)
        self._hand_back()

    def _take(self) -> None:
        if os.isatty(0):
            self._settings = termios.tcgetattr(0)
            tty.setcbreak(0, termios.TCSANOW)
        self._drawn = []
        self._write(_ENTER)

    def _hand_back(self) -> None:
        with suppress(OSError, termios.error):  # it may have hung up
            if self._settings:
                termios.tcsetattr(0, termios.TCSAFLUSH, self._settings)
            self._write(_LEAVE)

    def _suspend(self, *_: object) -> None:
        self._hand_back()
        os.kill(os.getpid(), signal.SIGSTOP)
        self._take()

    def _write(self, text: str) -> None:
        data = text.encode(sys.stdout.encoding, "replace")
        while data:  # not through sys.stdout, which a signal's handler cannot enter again
            data = data[os.write(sys.stdout.fileno(), data) :]

    def size(self) -> tuple[int, int]:
        columns, lines = os.get_terminal_size(sys.stdout.fileno())
        return columns or 80, lines or 24

    @property
    def is_stale(self) -> bool:
        return not self._drawn or self.size() != self._drawn_at

    def draw(self, lines: Sequence[str]) -> None:
        """Only the lines that have changed, which suits a slow connection."""
        before, start = ([], "\x1b[2J") if self.is_stale else (self._drawn, "")
        changed = (n for n, line in enumerate(lines) if before[n : n + 1] != [line])
        self._write(start + "".join(f"\x1b[{n + 1};1H\x1b[K{lines[n]}" for n in changed))
        self._drawn, self._drawn_at = list(lines), self.size()

    def keys(self, seconds: float) -> list[str]:
        """Waits that long for any."""
        if not select.select([0] if self._settings else [], [], [], seconds)[0]:
            return []
        pressed = [key.decode(errors="replace") for key in _KEY.findall(os.read(0, 1024))]
        names = (
            _NAMES.get(key[2:], "") if key[1:] else key if key.isalpha() else _NAMES.get(key, key)
            for key in pressed
        )
        return list(names) or ["q"]  # at the end of the input

"""The line recordings behind `trace`: one for each outermost block, summed as it ends."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, NamedTuple

from proflens.compat.timemory._recording import exclusive, new_recorder

if TYPE_CHECKING:
    from proflens.recorder.lifecycle import Recorder


class TracedLine(NamedTuple):
    file: str
    line: int
    function: str
    source: str


Totals = dict[TracedLine, tuple[int, int]]  # hits, and nanoseconds outside traced callees


class Tracing:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._recorder: Recorder | None = None
        self._open_blocks = 0
        self._totals: Totals = {}

    @exclusive
    def enter(self) -> None:
        self._recorder = self._recorder or new_recorder("lines")
        self._open_blocks += 1

    @exclusive
    def leave(self) -> None:
        self._open_blocks -= 1
        if self._open_blocks <= 0:
            self.finish()

    @exclusive
    def finish(self) -> None:
        stopping, self._recorder, self._open_blocks = self._recorder, None, 0
        for _, log in stopping.stop() if stopping else ():
            _add(self._totals, log)

    @exclusive
    def totals(self) -> Totals:
        totals = dict(self._totals)
        if self._recorder:
            _add(totals, self._recorder.snapshot())
        return totals

    @exclusive
    def clear(self) -> None:
        """Open blocks go on."""
        self._totals = {}
        if self._recorder:
            self._recorder.stop()
            self._recorder = new_recorder("lines")


def _add(totals: Totals, log: bytes | bytearray) -> None:
    from proflens.analysis.merge import key_of
    from proflens.storage.log_reader import read_log

    tables = read_log(log)
    entered = {key_of(function) for function in tables.functions if function.calls}
    for line in tables.lines:
        if line.hits and key_of(line) in entered:
            key = TracedLine(line.file, line.line, line.function.rpartition(".")[2], line.source or "")
            hits, time_ns = totals.get(key, (0, 0))
            totals[key] = hits + line.hits, time_ns + (line.self_ns or 0)


tracing = Tracing()
if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=tracing.__init__)  # type: ignore[misc]

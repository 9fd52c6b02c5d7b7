"""Stops the running recordings however the process ends, and notes where it was."""

from __future__ import annotations

import atexit
import os
import sys

from proflens.recorder import _native
from proflens.recorder.active import run_untracked, running

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

before_immediate_exit: list[Callable[[], None]] = []  # `os._exit` runs these, as it runs no `atexit` function


def watch(*, signals: bool) -> None:
    """Covers the ends that skip `atexit`. Only a log on disk gains from `signals`."""
    kills = "".join(f"{recorder.job.file_of('', '')}\0" for recorder in running if recorder.job)
    _native.watch_endings(_stop_at_immediate_exit, _stop_unlogged, kills, signals)


def _stop_at_exit() -> None:
    for recorder in reversed(running[:]):
        if getattr(sys, "last_type", None) is KeyboardInterrupt:
            recorder.set_metadata(interrupted=_lines_of_last_traceback())
        run_untracked(recorder.stop)


def _lines_of_last_traceback() -> list[tuple[str, int]]:
    lines, entry = [], getattr(sys, "last_traceback", None)
    while entry:
        lines.append((os.path.abspath(entry.tb_frame.f_code.co_filename), entry.tb_lineno))
        entry = entry.tb_next
    return lines


def _stop_at_immediate_exit(status: int) -> None:
    lines, frame = [], sys._getframe().f_back
    is_routine = frame and str(frame.f_globals.get("__name__")).startswith("multiprocessing.")
    while frame:
        lines.append((os.path.abspath(frame.f_code.co_filename), frame.f_lineno))
        frame = frame.f_back
    for recorder in running:
        recorder.set_metadata(ending=("exit", status & 255))
        if not recorder.forked and not is_routine:  # for a forked child this is the usual way out
            recorder.set_metadata(exited_in=lines[::-1])
    try:
        for function in before_immediate_exit:
            function()
    finally:
        _stop_at_exit()


def _stop_unlogged() -> None:
    """The disk is full, or the job is over: the program runs on at full speed."""
    for recorder in running[:]:
        if recorder.logs and recorder.session.log_error():
            recorder.stop()


atexit.register(_stop_at_exit)

"""Which logs of a job that was run with `--steps` make its profile."""

from collections.abc import Callable

from proflens.base import notices
from proflens.storage.log_processes import Logged


def within_window(logs: list[Logged], notice: Callable[[notices.Sentence], None]) -> list[Logged]:
    """Those that recorded the window; or all of them, if none did."""
    inside = [log for log in logs if "window" in log.metadata]
    done = max((log.steps_done for log in inside or logs), default=0)
    if not inside:
        if awaited := next(filter(None, (log.metadata.get("awaited_window") for log in logs)), None):
            notice(notices.WINDOW_NOT_REACHED(first=awaited[0], done=done))
        return logs
    first, end = inside[0].metadata["window"]
    if done >= end:
        notice(notices.WINDOW_ONLY(first=first, last=end - 1))
    else:
        notice(notices.WINDOW_NOT_FINISHED(first=first, end=end, done=max(done - first, 0)))
    has_main = any(log.process.role == "main" for log in inside)
    for log in inside:
        log.change(window=(first, end))
        if log.steps_done and not has_main:  # what started it has been left out
            log.change(role="main")
    return inside

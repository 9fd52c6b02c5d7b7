"""`proflens watch`: a live view of a running job, from its logs, or of any process, from outside."""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from proflens.api.options import add_selection_options, selection_from
from proflens.base.errors import ProflensError
from proflens.cli import terminal, times
from proflens.cli.feeds import Feed, LogFeed, ProcessFeed
from proflens.model.stretch import Stretch

if TYPE_CHECKING:
    from proflens.views.live import Live

_SECOND = 10**9
_LONGEST_PAUSE = 0.2  # seconds before a resized window is drawn again
# Of a core, for reading: where the machine has one to spare, and where it would be taken from the job.
# A spare one may be the other half of the job's own core, so that share is small too.
_IDLE_SHARE, _BUSY_SHARE = 0.1, 0.015


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = partial(parser.add_argument, type=times.duration, metavar="TIME")
    parser.add_argument("target", metavar="FILE|PID", help="the -o path of a `proflens run`, or any process")
    add("--last", default=10 * _SECOND, help="how much of the past the figures cover (default: 10s)")
    add("--every", help="the time between updates (default: 1s, or 5s without a terminal)")
    add("--for", dest="duration", help="stop after this long (default: when the job ends)")
    add_selection_options(parser)


def run(arguments: argparse.Namespace) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so the terminal is handed back
    feed = _feed(arguments)
    has_terminal = terminal.is_present()
    watch = _Watch(feed, arguments, arguments.every or (1 if has_terminal else 5) * _SECOND)
    with suppress(KeyboardInterrupt):
        _show(watch) if has_terminal else _print(watch)
    if feed.is_over:
        print(feed.last_words)
    return 0


def _feed(arguments: argparse.Namespace) -> Feed:
    target, selection = arguments.target, selection_from(arguments)
    if target.isascii() and target.isdecimal() and not LogFeed.finds(target):
        return ProcessFeed(int(target), selection)
    if any(selection.values()):
        raise ProflensError(
            "--include and --exclude are for a process id; give them to the job's `proflens run`"
        )
    return LogFeed(target)


class _Watch:
    def __init__(self, feed: Feed, arguments: argparse.Namespace, every_ns: int) -> None:
        self._feed, self._stretch, self._every = feed, Stretch(-arguments.last), every_ns / 1e9
        self._due = time.monotonic()
        self._deadline = self._due + (arguments.duration / 1e9 if arguments.duration else math.inf)
        self._idle = _idle_seconds(), self._due
        self._costs: list[float] = []
        self.live: Live | None = None

    def pauses(self) -> Iterator[float]:
        """How long the caller may wait each time. `live` is renewed in between."""
        while True:
            self._feed.follow()
            is_last = self._feed.is_over or time.monotonic() >= self._deadline
            if is_last or time.monotonic() >= self._due:
                self._read()
            if is_last or self._feed.is_over:
                yield 0
                return
            yield max(min(min(self._due, self._deadline) - time.monotonic(), self._feed.pause), 0)

    def _read(self) -> None:
        from proflens.api.stretches import stretch_of
        from proflens.views.live import Live

        began = time.thread_time()
        if (whole := self._feed.read()) is None:
            self._due = time.monotonic() + _LONGEST_PAUSE
            return
        self.live = Live(whole, stretch_of(whole, self._stretch))
        now, idle = time.monotonic(), _idle_seconds()
        has_spare_core = idle - self._idle[0] >= 0.5 * (now - self._idle[1])
        self._costs = [*self._costs[-1:], time.thread_time() - began]  # the first reading also imports
        rest = min(self._costs) / (_IDLE_SHARE if has_spare_core else _BUSY_SHARE) if self._costs[1:] else 0
        self._due, self._idle = now + max(self._every, rest), (idle, now)


def _idle_seconds() -> float:
    """Of the cores that this process may use, since the machine started."""
    if not os.path.exists("/proc/stat"):  # the job runs elsewhere, then
        return time.monotonic()
    names = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    with open("/proc/stat") as file:
        rows = [fields for fields in map(str.split, file) if fields and fields[0] in names]
    return sum(int(row[4]) + int(row[5]) for row in rows) / os.sysconf("SC_CLK_TCK")


def _show(watch: _Watch) -> None:
    from proflens.reporters.live import Screen

    screen, shown = Screen(sys.stdout), None
    with terminal.Terminal() as window:
        size, keys = window.size(), list[str]()
        for pause in watch.pauses():
            if not watch.live:
                window.draw(["Waiting for the first samples. q: quit"])
            elif keys or watch.live is not shown or window.is_stale:
                shown, size = watch.live, window.size()
                for key in keys:
                    screen.press(key, shown)
                window.draw(screen.lines(shown, *size))
            if "q" in (keys := window.keys(min(pause, _LONGEST_PAUSE))):
                return
    if watch.live:
        print(*screen.last_lines(watch.live, *size), sep="\n")


def _print(watch: _Watch) -> None:
    from proflens.reporters.escaping import encoding_of, visible

    shown, told = None, set()
    for pause in watch.pauses():
        if watch.live and watch.live is not shown:
            shown = watch.live
            alarms = {(finding.kind, finding.file, finding.line): finding for finding in shown.alarms}
            news = (f"! {f.message} {f.advice or ''}".strip() for key, f in alarms.items() if key not in told)
            for line in (shown.in_a_line(), *news):
                print(visible(line, encoding_of(sys.stdout)), flush=True)
            told = set(alarms)
        time.sleep(pause)

"""What is assumed of the machine, the C library and the dynamic linker."""

import mmap
import signal
import subprocess
import sys
import time

import numpy as np

from proflens.base.measures import FREE_THREADED
from proflens.cli.checks import SIZE, call_names, check, expect, expect_rise, report_of
from proflens.recorder import _native

_DIES = """\
import signal
signal.signal(signal.SIGTERM, signal.SIG_DFL)
signal.raise_signal(signal.SIGTERM)
"""


@check("clock")
def _clock() -> str:
    def reading() -> tuple[int, int, int]:
        """The process may be paused between two clocks, so the system's is read on both sides."""
        return time.monotonic_ns(), _native.ticks(), time.monotonic_ns()

    before_start, start, after_start = reading()
    time.sleep(0.02)
    before_end, end, after_end = reading()
    status = _native.status()
    least, most = 0.5 * (before_end - after_start), 1.5 * (after_end - before_start)
    expect(least < (end - start) * status["ns_per_tick"] < most, "it disagrees with the system's clock")
    return f"{status['clock']}, {status['ns_per_tick']:.2f} ns per tick"


@check("native heap")
def _native_heap() -> str:
    expect_rise(lambda: np.empty(SIZE, np.uint8), is_large=True)
    expect_rise(lambda: mmap.mmap(-1, SIZE), is_large=True)
    return "malloc and mmap are seen"


@check("--wrap malloc")
def _malloc_calls() -> str:
    report = report_of(
        lambda: np.empty(SIZE, np.uint8) if FREE_THREADED else bytearray(SIZE), "ranges", wrap="malloc"
    )
    expect(call_names(report, "native") & {"malloc", "realloc"}, "a call of malloc was not seen", report)
    return "calls and bytes are seen"


@check("logs and signals")
def _logs_and_signals() -> str:
    statuses, measure = [], "samples" if FREE_THREADED else "time"
    report = report_of(lambda: statuses.append(subprocess.call([sys.executable, "-c", _DIES])), measure)
    expect(statuses == [-signal.SIGTERM], f"SIGTERM ended a child process with the status {statuses[0]}")
    workers = [row for row in report["processes"] if row["role"] == "worker"]
    expect(workers, "a child process left no log", report)
    ended = workers[0]["ending"], workers[0]["last_line"]
    expect(ended == ("SIGTERM", 3), "a child process did not write its log as it died", report)
    return "a child that dies of SIGTERM keeps its last line"

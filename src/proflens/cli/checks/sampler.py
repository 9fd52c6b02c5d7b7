"""What the sampler needs of the system. Where that is forbidden, the row is absent and says why."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from proflens.base import notices
from proflens.cli.checks import Absent, Report, check, expect, report_of
from proflens.recorder import _native

_SECONDS = 0.1  # of each kind of work


def _sampled(work: Callable[[], object], **needs: notices.Notice) -> Report:
    """`needs` has keys of the native status, each with the notice for its lack."""
    report, status = report_of(work, "samples"), dict(_native.status())
    always = {"sampler_thread": notices.SAMPLER_NOT_STARTED, "sampler_reads": notices.SAMPLER_CANNOT_READ}
    for key, notice in (always | needs).items():
        if not status[key]:
            raise Absent(f"{notice()} {notice.remedy}")
    return report


def _line(report: Report, text: str) -> dict[str, Any]:
    rows = [row for row in report["lines"] if text in (row["source"] or "")]
    expect(rows, f"no sample fell on `{text}`", report)
    return dict(rows[0])


def _compute_with(step: Callable[[], object]) -> None:
    """By CPU time, so that a busy machine gives as many samples."""
    end = time.thread_time() + _SECONDS
    while time.thread_time() < end:
        step()


@check("sampled stacks")
def _stacks() -> str:
    def work() -> None:
        def add_up() -> int:
            return sum(range(100_000))

        _compute_with(add_up)

    report = _sampled(work)
    expect(_line(report, "sum(range(")["samples"], "a busy line has no samples", report)
    names = {row["id"]: row["name"] for row in report["calls"]}
    callers = [names.get(row["parent"], "") for row in report["calls"] if row["name"].endswith(".add_up")]
    expect(callers and all(name.endswith(".work") for name in callers), "a stack is wrong", report)
    return "read from another thread, without the GIL"


@check("thread states")
def _states() -> str:
    def wait() -> None:
        time.sleep(_SECONDS)
        threading.Event().wait(_SECONDS)

    report = _sampled(wait, thread_states=notices.THREAD_STATES_ESTIMATED)
    for text, state, other in (("time.sleep(", "sleep", "lock"), ("Event().wait(", "lock", "sleep")):
        states = _line(report, text)["states"]
        expect(states and states[state] > states[other], f"`{text}...)` is not in the state {state}", report)
    return "sleeping is told from waiting for a lock"


@check("native frames")
def _native_frames() -> str:
    values = np.arange(200_000.0)

    def work() -> None:
        _compute_with(lambda: np.add.accumulate(values))

    report = _sampled(work, native_frames=notices.NO_NATIVE_FRAMES)
    libraries = [found["library"] for row in report["lines"] for found in row["native_functions"] or ()]
    expect(any("numpy" in library for library in libraries), "time in numpy is not traced to it", report)
    return "native time has its shared library"


@check("sampled tasks")
def _tasks() -> str:
    def work() -> None:
        async def task() -> None:
            await asyncio.sleep(_SECONDS)

        asyncio.run(task())

    report = _sampled(work)
    expect(_line(report, "await asyncio")["wait_ns"], "an asyncio task's wait is not seen", report)
    return "an asyncio task that awaits has its waiting time"

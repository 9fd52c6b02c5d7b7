"""Timing proflens beside a peer: interleaved, and the best of several rounds."""

import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

Tool = Callable[[], AbstractContextManager[object]]


class Row(NamedTuple):
    target: int
    work: str
    ours: str
    peer: str
    goal: str
    met: bool | None


def fastest(
    work: Callable[[], object],
    tools: Mapping[str, Tool],
    rounds: int = 15,
    *,
    warm_up: int = 1,
    runs: int = 1,
) -> dict[str, float]:
    """Nanoseconds of this thread's CPU time under each tool, and under "plain".

    Starting and stopping a tool, and the runs that warm it up, are outside the timed part.
    """
    best = dict.fromkeys(["plain", *tools], float("inf"))
    for _ in range(rounds):
        for name, tool in {"plain": nullcontext, **tools}.items():
            with tool():
                for _ in range(warm_up):
                    work()
                for _ in range(runs):
                    start = time.thread_time_ns()
                    work()
                    best[name] = min(best[name], time.thread_time_ns() - start)
    return best


def added(times: Mapping[str, float], events: int) -> dict[str, float]:
    """What each tool adds to one event."""
    return {name: max(spent - times["plain"], 0) / events for name, spent in times.items()}


def beside(target: int, work: str, ours: float, peer_name: str, peer: float, times_less: float) -> Row:
    """A row whose goal is to add `times_less` times less than the peer."""
    ratio = f"1/{peer / ours:,.1f}" if ours else "below the noise"
    met = ours * times_less <= peer
    return Row(
        target, work, f"{ours:,.0f} ns ({ratio})", f"{peer_name}: {peer:,.0f} ns", f"1/{times_less:g}", met
    )

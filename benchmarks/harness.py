"""Timing proflens beside a peer: interleaved, and the best of several rounds."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.connection import Connection
from typing import NamedTuple

Tool = Callable[[], AbstractContextManager[object]]


class Row(NamedTuple):
    target: int
    work: str
    ours: str
    peer: str
    goal: str
    met: bool | None


def _cpu_ns(work: Callable[[], object]) -> int:
    start = time.thread_time_ns()
    work()
    return time.thread_time_ns() - start


def fastest(
    work: Callable[[], object],
    tools: Mapping[str, Tool],
    rounds: int = 15,
) -> dict[str, float]:
    """Nanoseconds of this thread's CPU time under each tool, and under "plain".

    Starting and stopping a tool, and the run that warms it up, are outside the timed part.
    """
    best = dict.fromkeys(["plain", *tools], float("inf"))
    for _ in range(rounds):
        for name, tool in {"plain": nullcontext, **tools}.items():
            with tool():
                work()
                best[name] = min(best[name], _cpu_ns(work))
    return best


def _serve(work: Callable[[], object], tool: Tool, line: Connection) -> None:
    with tool():
        while repeats := line.recv():
            line.send(statistics.mean(_cpu_ns(work) for _ in range(repeats)))


def paired(
    work: Callable[[], object],
    tools: Mapping[str, Tool],
    *,
    forks: int,
    runs: int,
    warm_up: int,
    repeats: int = 1,
) -> tuple[float, dict[str, float]]:
    """The median nanoseconds of a plain run, and each tool's median ratio to the plain run beside it.

    For differences of a few percent, which a drifting machine hides from `fastest`. Each tool stays on in a
    forked process of its own, and the processes take turns, one run each. "plain again" shows the noise.

    A tool's run is the mean of `repeats`. The default may spend a share of the elapsed time on detail, so a
    process that mostly waits for its turn would take more detail for each step than a real job does.
    """
    context = multiprocessing.get_context("fork")
    contenders = {"plain": nullcontext, **tools, "plain again": nullcontext}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(forks):
        lines, processes = {}, []
        for name, tool in contenders.items():
            lines[name], far_end = context.Pipe()
            processes.append(context.Process(target=_serve, args=(work, tool, far_end)))
            processes[-1].start()
            far_end.close()
        for run in range(warm_up + runs):
            for name in list(lines)[:: 1 if run % 2 else -1]:
                lines[name].send(repeats if name in tools else 1)
                spent = lines[name].recv()
                times[name] += [spent] * (run >= warm_up)
        for line, process in zip(lines.values(), processes, strict=True):
            line.send(0)
            process.join()
    plain = times.pop("plain")
    ratios = {name: [a / b for a, b in zip(spent, plain, strict=True)] for name, spent in times.items()}
    return statistics.median(plain), {name: statistics.median(each) for name, each in ratios.items()}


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

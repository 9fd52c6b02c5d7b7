"""The cost of measuring memory, and how true the peak is."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import memory_profiler
import memray
import numpy as np
from harness import Row, added, beside, fastest
from lines import PASSES, loop_after

import proflens

_ALLOCATIONS = 100_000


@contextmanager
def memory_profiler_on(function: Callable[..., object]) -> Iterator[memory_profiler.LineProfiler]:
    profiler = memory_profiler.LineProfiler(backend="psutil")
    profiler.add_function(function)
    profiler.enable()
    try:
        yield profiler
    finally:
        profiler.disable()


@contextmanager
def memray_on() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "capture")
        with memray.Tracker(path, trace_python_allocators=True):
            yield path


def short_loop() -> None:
    total = 0
    for step in range(500):
        doubled = step * 2
        total += doubled
        total ^= step


def line_cost() -> Row:
    # The peer is too slow for the long loop, and ours too quick for the short one.
    ours = added(fastest(loop_after(0), {"ours": partial(proflens.record, "memory")}), 4 * PASSES)["ours"]
    peer = added(fastest(short_loop, {"peer": partial(memory_profiler_on, short_loop)}, 5), 4 * 500)["peer"]
    return beside(5, "Line memory, tight loop", ours, "memory_profiler", peer, 300)


def allocate() -> None:
    for _ in range(_ALLOCATIONS // 2):  # the other half are the loop's integers
        bytes(100)


def allocation_cost() -> list[Row]:
    tools = {
        "with lines": partial(proflens.record, "memory"),
        "alone": partial(proflens.record, "memory", exclude=[allocate]),
        "peer": memray_on,
    }
    cost = added(fastest(allocate, tools), _ALLOCATIONS)
    peer = "memray with Python allocators"
    return [
        beside(6, "Allocation-heavy loop, its lines measured", cost["with lines"], peer, cost["peer"], 3),
        beside(6, "The same loop inside a library", cost["alone"], peer, cost["peer"], 3),
    ]


def temporaries() -> float:
    grid = np.ones(8_000_000)
    total = float(np.concatenate([grid, grid, grid]).sum())  # the peak
    kept = grid * 2
    return total + kept[0]


def peak_error() -> Row:
    truth, true_line = 4 * 8 * 8_000_000, temporaries.__code__.co_firstlineno + 2
    with proflens.record("memory") as run:
        temporaries()
    peak = run.profile.to_dict()["memory"]["cpu"]
    with memory_profiler_on(temporaries) as profiler:
        temporaries()
    levels = {line: usage[1] for _, lines in profiler.code_map.items() for line, usage in lines if usage}
    peer_line = max(levels, key=levels.__getitem__)
    peer = (levels[peer_line] - levels[min(levels)]) * 2**20

    def verdict(found: float, line: int) -> str:
        return f"{100 * (found / truth - 1):+.2f}%, {'right' if line == true_line else 'wrong'} line"

    met = abs(peak["peak"] / truth - 1) <= 0.01 and peak["line"] == true_line
    ours, theirs = verdict(peak["peak"], peak["line"]), f"memory_profiler: {verdict(peer, peer_line)}"
    return Row(7, "Error in a peak that lies inside a line", ours, theirs, "1%", met)


def rows() -> list[Row]:
    return [peak_error(), line_cost(), *allocation_cost()]

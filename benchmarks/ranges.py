"""The cost of a named range, and of a timeline of a million calls."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import nvtx
import torch
from harness import Row, beside, fastest

import proflens

_CALLS = 1_000_000
_TIMELINE = f"""
import os, sys, time
def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE")
def tiny(): pass
def work():
    for _ in range({_CALLS}): tiny()
if sys.argv[1] == "ours":
    import proflens
    proflens.record("calls").start().stop().save(sys.argv[2])  # loads its libraries first
    tool = proflens.record("calls", timeline=True)
    save = lambda: tool.stop().save(sys.argv[2])
else:
    import viztracer
    tool = viztracer.VizTracer(tracer_entries={_CALLS + 100}, verbose=0)
    save = lambda: (tool.stop(), tool.save(sys.argv[2]))
before = resident()
tool.start()
work()
grown, start = resident() - before, time.perf_counter()
save()
print(grown / {_CALLS}, time.perf_counter() - start)
"""


def _cost_of(region: Callable[[str], AbstractContextManager[object]], tool: Callable, count: int) -> float:
    def empty() -> None:
        for _ in range(count):
            pass

    def regions() -> None:
        for _ in range(count):
            with region("x"):
                pass

    return (fastest(regions, {"on": tool}, 1)["on"] - fastest(empty, {}, 1)["plain"]) / count


def range_cost() -> list[Row]:
    contenders = [
        (proflens.Range, partial(proflens.record, "ranges"), 20_000),
        (torch.profiler.record_function, torch.profiler.profile, 1_000),
        (nvtx.annotate, nullcontext, 20_000),
    ]
    rounds = [[_cost_of(*contender) for contender in contenders] for _ in range(25)]
    ours, recorded, idle = map(min, zip(*rounds, strict=True))
    work = '`with Range("x")`, recording'
    return [
        beside(8, work, ours, "record_function", recorded, 40),
        beside(8, work, ours, "nvtx.annotate, idle", idle, 2),
    ]


def timeline() -> Row:
    with tempfile.TemporaryDirectory() as folder:

        def measure(tool: str, name: str) -> list[float]:
            command = [sys.executable, "-c", _TIMELINE, tool, os.path.join(folder, name)]
            return [float(number) for number in subprocess.check_output(command).split()]

        pairs = [(measure("ours", "t.proflens"), measure("peer", "t.json")) for _ in range(2)]
    size, saving = (min(ours[column] for ours, _ in pairs) for column in (0, 1))
    peer_size, peer_saving = (min(peer[column] for _, peer in pairs) for column in (0, 1))
    return Row(
        13,
        "Timeline of 1M calls",
        f"{size:.0f} B each, saved in {saving:.2f} s (1/{peer_saving / saving:.0f})",
        f"viztracer: {peer_size:.0f} B, {peer_saving:.1f} s",
        "32 B, 1/10",
        size <= 32 and saving * 10 <= peer_saving,
    )


def rows() -> list[Row]:
    return [*range_cost(), timeline()]

"""Targets 17 and 18: what the default recording costs plain Python, and what its sampler costs."""

import math
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import commands
from harness import Row
from python_work import KINDS

_WORK = Path(__file__).with_name("python_work.py")
_ROUNDS = 5
# glibc's malloc takes a lock once a process has two threads, so no sampler inside it can cost less.
_FLOOR = "an idle thread alone"
_PATIENCE = 12  # seconds; a plain run takes about one

_SAMPLER_TIME = """
import glob, os, sys, threading, time
sys.path.insert(0, sys.argv[1])
from python_work import KINDS

def is_sampler(task):
    try:
        return "-sample" in open(task + "/comm").read()
    except OSError:  # a thread that has just ended
        return False

def sampler_seconds():
    own = list(filter(is_sampler, glob.glob("/proc/self/task/*")))
    tasks = own or glob.glob(f"/proc/{os.getppid()}/task/*")  # a peer samples from the parent process
    return sum(int(open(task + "/schedstat").read().split()[0]) for task in tasks) / 1e9

def watch():
    time.sleep(1)
    before = sampler_seconds()
    time.sleep(3)
    print("share", (sampler_seconds() - before) / 3, flush=True)
    os._exit(0)

threading.Thread(target=watch).start()
if sys.argv[2] == "symbols":
    import sympy
KINDS[sys.argv[2]]()
while True:
    sympy.core.cache.clear_cache() if sys.argv[2] == "symbols" else None
    KINDS["calls" if sys.argv[2] == "threads" else sys.argv[2]]()
"""


def _slowdown(tool: str, folder: Path, kind: str) -> float:
    """Against a plain run on the same core at the same time. Infinite for a peer that runs out of time."""
    command = [*commands.TOOLS["plain"], str(_WORK), kind, "start", "r"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as plain:
        tool, more = ("plain", ["thread"]) if tool == _FLOOR else (tool, [])
        limit = _PATIENCE if tool in commands.PEERS else None
        run = commands.run(tool, folder, _WORK, kind, "start", "w", *more, limit=limit)
        if not run or not (figures := run.figures("seconds")):
            plain.kill()
            return math.inf
        return figures[0] / float(plain.communicate()[0].split()[1])


def _slowdowns(folder: Path, kind: str) -> dict[str, float]:
    rounds = {"proflens": _ROUNDS, _FLOOR: _ROUNDS} | dict.fromkeys(commands.PEERS, 1)
    return {
        tool: statistics.median(_slowdown(tool, folder, kind) for _ in range(count))
        for tool, count in rounds.items()
    }


def _sampler_row(folder: Path) -> Row:
    (folder / "watched.py").write_text(_SAMPLER_TIME)

    def shares(tool: str) -> list[float]:
        kinds = ("calls", "threads", "symbols")
        runs = (commands.run(tool, folder, "watched.py", _WORK.parent, kind, limit=60) for kind in kinds)
        return [figures[0] for run in runs if run and (figures := run.figures("share"))]

    def text(found: list[float]) -> str:
        return ", ".join(f"{share:.1%}" for share in found) or "did not finish"

    ours, outside = (
        shares("proflens"),
        [tool for tool in commands.PEERS if tool in ("py-spy", "profiling.sampling")],
    )
    peers = "; ".join(f"{tool}: {text(shares(tool))}" for tool in outside)
    work = "The sampler's CPU after the first second: `calls`, `threads`, `symbols`"
    return Row(18, work, text(ours), peers, "2% of a core", len(ours) == 3 and max(ours) <= 0.02)


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        os.mkfifo(Path(name, "start"))
        found = {kind: _slowdowns(Path(name), kind) for kind in KINDS}
        sampler = _sampler_row(Path(name))
    mean, floor = (
        statistics.geometric_mean(ratios[tool] for ratios in found.values()) for tool in ("proflens", _FLOOR)
    )
    return [
        *(
            Row(
                17,
                f"`{kind}`",
                commands.as_ratio(ratios["proflens"]),
                "; ".join(f"{tool}: {commands.as_ratio(ratios[tool])}" for tool in (_FLOOR, *commands.PEERS)),
                "1.08x",
                ratios["proflens"] <= 1.08,
            )
            for kind, ratios in found.items()
        ),
        Row(
            17,
            "Their geometric mean",
            commands.as_ratio(mean),
            f"{_FLOOR}: {commands.as_ratio(floor)}",
            "1.03x",
            mean <= 1.03,
        ),
        sampler,
    ]

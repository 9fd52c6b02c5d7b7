"""Target 21: whether a function's share of a sampled run is what it is in an unprofiled one."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import commands
from harness import Row

import proflens

_PARTS = ("tiny_calls", "attributes", "hashing", "sleeping")
_ROUNDS = 3
_PROGRAM = """
import hashlib, os, sys, time
os.sched_setaffinity(0, map(int, sys.argv[1:]))
for task in os.listdir("/proc/self/task"):
    os.sched_setaffinity(int(task), map(int, sys.argv[1:]))

class Point:
    x = y = 1.5
def tiny(x):
    return x
def tiny_calls():
    for i in range(300_000):
        tiny(i)
def attributes(p=Point()):
    for i in range(150_000):
        t = p.x * p.y + p.y * p.x - abs(p.y)
def hashing(blob=b"x" * (8 << 20)):
    hashlib.md5(blob)
def sleeping():
    time.sleep(0.008)

spent, end = [0] * 4, time.perf_counter() + 2
while time.perf_counter() < end:
    for index, part in enumerate((tiny_calls, attributes, hashing, sleeping)):
        start = time.perf_counter()
        part()
        spent[index] += time.perf_counter() - start
print("spent", *spent)
"""


def _times(tool: str, profile: Path) -> Counter[str]:
    """For us, of each part's lines; the peers give functions."""
    times: Counter[str] = Counter()
    if tool == "proflens":
        for line in proflens.load(profile).to_dict()["lines"]:
            times[line["function"]] += line["time_ns"]
    elif tool == "pyinstrument":
        frames: list[Any] = [json.loads(profile.read_text())["root_frame"]]
        for frame in frames:
            times[frame["function"]] += frame["time"]
            frames += frame["children"]
    else:
        for stack, _, count in (line.rpartition(" ") for line in profile.read_text().splitlines()):
            times.update({part: int(count) for part in _PARTS if part in stack})
    return times


def _shares(times: list[float]) -> list[float]:
    return [100 * time / sum(times) for time in times]


def _row(folder: Path, work: str, cores: list[int]) -> Row:
    errors: dict[str, list[float]] = {tool: [] for tool in commands.TOOLS if tool not in ("plain", "memray")}
    for _ in range(_ROUNDS):
        plain = commands.run("plain", folder, "program.py", *cores)
        truth = _shares((plain and plain.figures("spent")) or [])
        for tool, found in errors.items():
            times = (
                _times(tool, folder / "profile")
                if commands.run(tool, folder, "program.py", *cores, limit=60)
                else None
            )
            if times and any(times[part] for part in _PARTS):
                shares = _shares([times[part] for part in _PARTS])
                found.append(max(abs(share - true) for share, true in zip(shares, truth, strict=True)))
    text = {
        tool: f"{statistics.median(found):.1f}" if found else "did not finish"
        for tool, found in errors.items()
    }
    peers = "; ".join(f"{tool}: {error}" for tool, error in text.items() if tool != "proflens")
    return Row(
        21, work, f"{text['proflens']} points", peers, "4 points", statistics.median(errors["proflens"]) <= 4
    )


def rows() -> list[Row]:
    commands.TOOLS.get("py-spy", []).insert(2, "--idle")  # or it leaves the sleep out
    cores = sorted(os.sched_getaffinity(0))
    spin = f"import os\nos.sched_setaffinity(0, [{cores[0]}])\nwhile True: pass"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "program.py").write_text(_PROGRAM)
        alone = _row(folder, "Largest error in a share, in a run of 2 s", cores)
        with subprocess.Popen([sys.executable, "-c", spin]) as rival:
            try:
                return [alone, _row(folder, "The same on one core, beside a busy process", cores[:1])]
            finally:
                rival.kill()

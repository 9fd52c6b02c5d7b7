"""Opening PyTorch traces: speed beside a bare `json.load`, and memory and scaling up to 1 GB."""

import gzip
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from harness import Row

V100 = Path(__file__).resolve().parents[2] / "shared/traces/v100_ddp_rank1_memory.pt.trace.json.gz"

_ROUNDS = 7
_REPORT = "import sys; from proflens.cli import main; assert main(['report', sys.argv[1]]) == 0"
_JSON_LOAD = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))"
# ru_maxrss would include this process's own memory, which a child has until it execs.
_PRINT_PEAK = "; import re; print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
_UNIQUE = re.compile(rb'("ts": |"correlation": |"External id": |ProfilerStep#)(\d+)')
_SHIFT = 2_000_000  # more than the trace's length in microseconds, and than any of its ids

_SPEED = "Report from the 54 MB V100 trace, whole process"
_SPEED_GOAL = "faster than the bare json.load"
_SIZE = "A 1 GB trace"
_SIZE_GOAL = "under 500 MB of RAM, time linear in size"


class _Run(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float


def rows() -> list[Row]:
    if not V100.exists():
        absent = f"not run: needs {V100.name}"
        return [Row(14, _SPEED, absent, "", _SPEED_GOAL, None), Row(15, _SIZE, absent, "", _SIZE_GOAL, None)]
    with tempfile.TemporaryDirectory(prefix="proflens-bench-") as folder:
        # Both sides run from bytecode, as installed packages do.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        return [_speed(environment), _size(Path(folder), environment)]


def _speed(environment: dict[str, str]) -> Row:
    pairs = [[_run(code, V100, environment) for code in (_REPORT, _JSON_LOAD)] for _ in range(_ROUNDS + 1)]
    ours, peer = (_Run(*map(min, zip(*runs, strict=True))) for runs in zip(*pairs[1:], strict=True))
    return Row(
        target=14,
        work=_SPEED,
        ours=f"{ours.wall:.2f} s ({ours.wall / peer.wall:.2f}x); CPU {ours.cpu:.2f} s",
        peer=f"json.load: {peer.wall:.2f} s; CPU {peer.cpu:.2f} s",
        goal=_SPEED_GOAL,
        met=ours.wall < peer.wall,
    )


def _size(folder: Path, environment: dict[str, str]) -> Row:
    path, per_gb = folder / "large.json", []
    for wanted in (250 * 10**6, 10**9):
        size = _write_repeated(path, wanted)
        run = _run(_REPORT, path, environment)
        per_gb.append(run.cpu / size * 1e9)
    growth = per_gb[1] / per_gb[0]
    peer = _run(_JSON_LOAD, V100, environment)
    return Row(
        target=15,
        work=f"{_SIZE} ({size / 1e9:.2f} GB)",
        ours=f"{run.peak_mb:.0f} MB, {run.wall:.1f} s; CPU per byte {growth:.2f}x that of a quarter of it",
        peer=f"json.load: {peer.peak_mb:.0f} MB for 54 MB",
        goal=_SIZE_GOAL,
        met=run.peak_mb < 500 and growth < 1.5,
    )


def _write_repeated(path: Path, wanted: int) -> int:
    """The V100 trace's events again and again, each time later and with new ids."""
    head, opening, rest = gzip.decompress(V100.read_bytes()).partition(b'"traceEvents": [')
    events, closing, tail = rest.rpartition(b"]")
    parts = _UNIQUE.split(events)
    numbers = [int(number) for number in parts[2::3]]
    with path.open("wb") as stream:
        stream.write(head + opening + events)
        while stream.tell() < wanted:
            numbers = [number + _SHIFT for number in numbers]
            parts[2::3] = [b"%d" % number for number in numbers]
            stream.write(b"," + b"".join(parts))
        stream.write(closing + tail)
        return stream.tell()


def _run(code: str, path: Path, environment: dict[str, str]) -> _Run:
    command = [sys.executable, "-c", code + _PRINT_PEAK, str(path)]
    start, before = time.perf_counter(), os.times()
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    wall, after = time.perf_counter() - start, os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return _Run(wall, cpu, int(output.split()[-1]) * 1024 / 1e6)

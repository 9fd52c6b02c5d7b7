"""Targets 12, 16 and 25: a run ten times as long, and the logs of a thousand processes."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Row

_STEPS = 100
_TRAINING = """
import os, resource, sys, torch
torch.set_num_threads(1)
model = torch.nn.Sequential(*[torch.nn.TransformerEncoderLayer(32, 2, 64) for _ in range(2)])
optimizer = torch.optim.Adam(model.parameters())

def train():
    for _ in range(int(sys.argv[1])):
        loss = model(torch.ones(4, 16, 32)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

if sys.argv[2:]:
    with torch.profiler.profile(profile_memory=True) as peer:
        train()
    peer.export_chrome_trace(sys.argv[2])
else:
    train()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
# Buckets take minutes to fill. So the clock is scripted, with a sample at each call of the real loop.
_SAMPLED = (
    _TRAINING.partition("if sys.argv[2:]")[0]
    + """
import proflens
from proflens.recorder import _native, lifecycle
advance_clock, tick = _native.advance_clock, _native.tick
_native.use_manual_clock(True)
with proflens.record() as run:
    sys.setprofile(lambda _, event, __: event == "call" and (advance_clock(5_000_000), tick()))
    train()
    sys.setprofile(None)
    rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    log = len(lifecycle.running[0].snapshot())
run.profile.save("sampled.proflens")
print(rss, log, os.path.getsize("sampled.proflens"), _native.ticks() / 60e9)
"""
)
_MERGE = """
import resource, sys, time
from proflens.storage.job_logs import read_job
from proflens.storage.profile_file import write_profile
start = time.perf_counter()
tables = read_job(sys.argv[1])
assert len(tables.steps) == int(sys.argv[2]), tables.notices[:1]
write_profile(tables, sys.argv[1] + ".proflens")
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def _python(folder: Path, *arguments: object, env: dict[str, str] | None = None) -> list[float]:
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True)
    return [float(word) for word in result.stdout.split()]


def _ours(folder: Path, steps: int) -> tuple[float, int, int]:
    """Peak RSS, and the sizes of the log and the file. As one rank of two, it keeps its log."""
    output = folder / f"{steps}.proflens"
    env = os.environ | {"RANK": "0", "WORLD_SIZE": "2"}
    (rss,) = _python(
        folder, "-m", "proflens", "run", "--measure=exact", "-q", "-o", output, "train.py", steps, env=env
    )
    return rss, _log_of(folder, steps).stat().st_size, output.stat().st_size


def _log_of(folder: Path, steps: int) -> Path:
    return next(folder.glob(f"{steps}.proflens.parts/*/*.log"))


def _peer(folder: Path, steps: int) -> tuple[float, int]:
    (rss,) = _python(folder, "train.py", steps, "trace.json")
    return rss, (folder / "trace.json").stat().st_size


def _longer_run(folder: Path) -> Row:
    ours = [
        long / short for short, long in zip(_ours(folder, _STEPS), _ours(folder, 10 * _STEPS), strict=True)
    ]
    peer = [long / short for short, long in zip(_peer(folder, 20), _peer(folder, 200), strict=True)]
    return Row(
        12,
        "A traced run ten times as long",
        "memory {:.2f}x, log {:.2f}x, file {:.2f}x".format(*ours),
        "torch.profiler: memory {:.1f}x, file {:.1f}x".format(*peer),
        "within 10%",
        max(ours) <= 1.1,
    )


def _longer_sampled_run(folder: Path) -> Row:
    short, long = (_python(folder, "-c", _SAMPLED, steps) for steps in (2 * _STEPS, 20 * _STEPS))
    ours = [after / before for before, after in zip(short[:3], long[:3], strict=True)]
    work = f"A sampled run of {long[3]:.0f} minutes against one of {short[3]:.0f}"
    return Row(
        25,
        work,
        "memory {:.2f}x, log {:.2f}x, file {:.2f}x".format(*ours),
        "",
        "within 10%",
        max(ours) <= 1.1,
    )


def _merge(folder: Path, count: int) -> list[float]:
    """Seconds and peak KiB, for copies of one real log."""
    job = folder / f"job{count}"
    job.mkdir()
    for number in range(1, count + 1):
        shutil.copy(_log_of(folder, _STEPS), job / f"host@{number}.log")
    return _python(folder, "-c", _MERGE, job, count)


def _many_logs(folder: Path) -> Row:
    (fewer_seconds, _), (seconds, kib) = _merge(folder, 250), _merge(folder, 1000)
    growth, gigabytes = seconds / fewer_seconds, kib * 1024 / 1e9
    ours = f"{seconds:.1f} s, {gigabytes:.2f} GB; {growth:.1f}x the time of 250"
    met = seconds < 30 and gigabytes < 2 and growth < 5
    return Row(16, "Merging 1,000 logs of a training job", ours, "", "30 s, 2 GB, linear", met)


def rows() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(_TRAINING)
        return [_longer_run(folder), _longer_sampled_run(folder), _many_logs(folder)]

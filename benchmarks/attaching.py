"""`attach` and `watch` on a job of 64 processes, beside py-spy: the first screen, and the cost to the job."""

import os
import pty
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from commands import PY_SPY
from harness import Row

PROFLENS = [sys.executable, "-m", "proflens"]
ROUNDS, SETTLING, WINDOW = 9, 1.5, 1.5  # seconds

# The main process computes, and says on request how far it has come. Its 63 workers wake now and then.
JOB = """
import json, multiprocessing, sys, threading, time
def serve():
    while True:
        json.loads(json.dumps(list(range(200))))
        time.sleep(0.1)
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
def answer():
    for _ in sys.stdin:
        print(done, time.perf_counter(), flush=True)
for _ in range(63):
    multiprocessing.get_context("fork").Process(target=serve, daemon=True).start()
done = 0
threading.Thread(target=answer, daemon=True).start()
while True:
    fib(15)
    done += 1
"""


@contextmanager
def running(command: list[str], folder: str, **streams: int) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **streams) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def in_terminal(command: list[str], folder: str) -> Iterator[int]:
    near, far = pty.openpty()
    with running(["env", "TERM=xterm", *command], folder, stdin=far, stdout=far, stderr=far) as process:
        yield near
        # py-spy stops its target to read it, and must get the chance to let it go on.
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    os.close(near), os.close(far)


def read_for(terminal: int, seconds: float, until: bytes | None = None) -> float:
    """Returns how long that took."""
    began, seen = time.perf_counter(), b""
    while (left := began + seconds - time.perf_counter()) > 0 and not (until and until in seen):
        seen += os.read(terminal, 65536) if select.select([terminal], [], [], left)[0] else b""
    return time.perf_counter() - began


def progress(job: subprocess.Popen[bytes]) -> tuple[float, ...]:
    assert job.stdin and job.stdout
    job.stdin.write(b"\n"), job.stdin.flush()
    return tuple(map(float, job.stdout.readline().split()))


def first_screen(command: list[str], folder: str) -> float:
    def once() -> float:
        with in_terminal(command, folder) as terminal:
            return read_for(terminal, 10, until=b"job.py:" if "proflens" in command else b"job.py")

    return min(once() for _ in range(3))


def speed(job: subprocess.Popen[bytes], command: list[str], folder: str) -> float:
    with in_terminal(command, folder) as terminal:
        read_for(terminal, SETTLING * (command[0] != "sleep"))
        before = progress(job)
        read_for(terminal, WINDOW)
        after = progress(job)
    return (after[0] - before[0]) / (after[1] - before[1])


def rows() -> list[Row]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(JOB)
        with running([*PROFLENS, "run", "job.py"], folder, **pipes) as job:
            progress(job), time.sleep(2)
            of_logs = first_screen([*PROFLENS, "watch", "job.proflens"], folder)
        with running([sys.executable, "job.py"], folder, **pipes) as job:
            progress(job)
            tools = {name: [*PROFLENS, name, str(job.pid)] for name in ("attach", "watch")}
            if PY_SPY:
                tools["py-spy"] = [PY_SPY, "top", "--subprocesses", "--pid", str(job.pid)]
            screens = {name: first_screen(tools[name], folder) for name in tools.keys() - {"attach"}}
            ratios: dict[str, list[float]] = {name: [] for name in tools}
            for _ in range(ROUNDS):
                for name, command in tools.items():
                    ratios[name].append(speed(job, ["sleep", "9"], folder) / speed(job, command, folder))
    slowed = {name: statistics.median(found) for name, found in ratios.items()}
    peer_screen = f"py-spy top: {screens['py-spy']:.2f} s" if PY_SPY else ""
    peer_cost = f"py-spy top: {slowed['py-spy']:.3f}x" if PY_SPY else ""
    return [
        *(
            Row(
                24, f"First screen of `watch {target}`, 64 processes", f"{s:.2f} s", peer_screen, "1 s", s < 1
            )
            for target, s in (("PID", screens["watch"]), ("FILE", of_logs))
        ),
        *(
            Row(
                24,
                f"That job under `{name} PID`",
                f"{slowed[name]:.3f}x",
                peer_cost,
                "1.02x",
                slowed[name] < 1.02,
            )
            for name in ("attach", "watch")
        ),
    ]

"""Too long for CI; `make test-attach` runs them."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

import pytest
import real_targets
from attaching import attached, target
from running import started

import proflens

PY_SPY = shutil.which("py-spy", path=os.path.dirname(sys.executable)) or shutil.which("py-spy")
ATTACHES, EVERY_NTH_BY_COMMAND = 1000, 50

# It checks its own results, and counts whatever an outsider could have done to it.
BUSY = """
    import asyncio, ctypes, errno, json, os, signal, threading, zlib
    troubles, rounds, stop = [], [0], threading.Event()
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}:
        signal.signal(number, lambda number, frame: troubles.append(f"signal {number}"))
    def made(depth):
        space = {}
        exec(f"def walk(n): return sum(walk(n - 1) for _ in 'ab') if n else {depth}", space)
        return space["walk"](depth)
    async def tasks():
        return await asyncio.gather(*(asyncio.sleep(0, n) for n in range(20)))
    def check(what, is_right):
        is_right or troubles.append(what)
    def wait():  # a stop by ptrace or a signal ends this call with EINTR
        libc = ctypes.CDLL(None, use_errno=True)
        poller, events = libc.epoll_create1(0), ctypes.create_string_buffer(16)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        while not stop.is_set():
            check("interrupted", libc.epoll_wait(poller, events, 1, 50) == 0)
    threading.Thread(target=wait).start()
    threading.Thread(target=lambda: (input(), stop.set())).start()
    print(flush=True)
    while not stop.is_set():
        data = os.urandom(2**16)
        thread = threading.Thread(target=lambda: check("zlib", zlib.decompress(zlib.compress(data)) == data))
        thread.start()
        check("recursion", made(8) == 8 * 2**8)
        check("tasks", asyncio.run(tasks()) == list(range(20)))
        check("fork", os.waitpid(os.fork() or os._exit(3), 0)[1] == 3 << 8)
        thread.join()
        rounds[0] += 1
    print(json.dumps([rounds[0], troubles]))
"""


def test_a_thousand_attaches_to_a_busy_process(sandbox):
    descriptors, samples = len(os.listdir("/proc/self/fd")), 0
    with target(sandbox, BUSY) as process:
        for number in range(ATTACHES):
            if number % EVERY_NTH_BY_COMMAND == 0:
                sandbox.proflens("attach", process.pid, "--for", "50ms", "-o", "out.proflens")
                continue
            with attached(process.pid) as job:
                time.sleep(0.02), job.follow()
            tables = job.tables()
            assert tables.processes[0].ending == "detached" and not any(
                "damaged" in n for n in tables.notices
            )
            assert {os.path.basename(line.file) for line in tables.lines} <= {"target.py", "<string>"}
            samples += tables.processes[0].samples
        rounds, troubles = json.loads(process.communicate("\n", timeout=60)[0])
    print(f"\n{ATTACHES:,} attaches, {samples:,} samples; {rounds:,} rounds, {len(troubles)} troubles")
    assert rounds and troubles == [] and process.returncode == 0
    assert len(os.listdir("/proc/self/fd")) == descriptors


def shares_by_py_spy(sandbox, pid, name):
    """Of the samples under each innermost line of that file, idle threads included."""
    command = [
        PY_SPY,
        "record",
        "--pid",
        str(pid),
        "--subprocesses",
        "--idle",
        "--nonblocking",
        "--duration=8",
    ]
    subprocess.run([*command, "--format=raw", "-o", "spy.txt"], cwd=sandbox.folder, capture_output=True)
    counts = Counter()
    for row in (sandbox.folder / "spy.txt").read_text().splitlines():
        stack, _, count = row.rpartition(" ")
        own = re.split(r"process \d+:|_bootstrap \(multiprocessing", stack)[-1]  # without its parent's frames
        for number in re.findall(rf"\((?:\S*/)?{name}:(\d+)\)", own)[-1:]:
            counts[int(number)] += int(count)
    return {number: count / counts.total() for number, count in counts.most_common()}


@pytest.mark.parametrize("job", ["SERVER", "DEADLOCKED_RANKS", "LOADER", "CHURN"])
def test_the_top_lines_are_those_of_py_spy(sandbox, job):
    assert PY_SPY, "py-spy is not installed"
    script = sandbox.write("job.py", getattr(real_targets, job))
    launcher = real_targets.TORCHRUN * (job == "DEADLOCKED_RANKS")
    with ExitStack() as stack:
        process = stack.enter_context(started(sandbox, *launcher, script, env=real_targets.LOOPBACK))
        stack.callback(lambda: (process.terminate(), process.wait(60)))
        port = process.stdout.readline()
        if job == "SERVER":
            stack.enter_context(started(sandbox, sandbox.write("client.py", real_targets.CLIENT), port))
        time.sleep(1)
        with started(
            sandbox, "-m", "proflens", "attach", process.pid, "--for=8s", "-qo", "ours.proflens"
        ) as ours:
            theirs = shares_by_py_spy(sandbox, process.pid, "job.py")
            assert ours.wait(60) == 0
    times = Counter()
    for row in proflens.load(sandbox.folder / "ours.proflens").to_dict()["lines"]:
        times[row["line"]] += row["self_ns"] * row["file"].endswith("job.py")
    print(f"\n{job}")
    for number, ns in times.most_common(3):
        print(f"  line {number}: {ns / times.total():.1%}, py-spy {theirs.get(number, 0):.1%}")
    assert all(abs(times[n] / times.total() - theirs.get(n, 0)) < 0.1 for n in {*times, *theirs})
    assert times.most_common(1)[0][0] == next(iter(theirs))

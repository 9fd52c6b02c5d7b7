"""Attaching to threads that run at once. tests/engine/test_attach.py has what holds for every Python."""

import os
import shutil
import subprocess
import sys

import pytest
from attaching import attached, needs_ptrace, report_once, samples_at, target
from programs import line
from sampling import states

from proflens.attach.refusals import Refusal

pytestmark = needs_ptrace

THREE_AT_ONCE = """
    import sys, threading, zlib
    def work(which, data=bytes(4000)):
        while True:
            if which == 0:
                for number in range(50_000): total = number + 1  # way 0
            elif which == 1:
                for number in range(50_000): total = number + 2  # way 1
            else:
                zlib.compress(data * 1000)  # way 2
    for which in range(3): threading.Thread(target=work, args=[which], name=f"worker {which}").start()
    print(flush=True)
    input()
    print(sys._is_gil_enabled(), flush=True)
"""


def test_each_thread_has_its_line_and_state(sandbox):
    with target(sandbox, THREE_AT_ONCE) as process:
        with attached(process.pid) as job:
            report = report_once(
                job, lambda report: all(samples_at(report, f"# way {n}") > 50 for n in range(3))
            )
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "False\n"
    for which, state in enumerate(["python", "python", "native"]):
        seen = states(line(report, f"# way {which}")) | {"descheduled": 0}
        assert max(seen, key=seen.get) == state and "gil" not in seen
    assert {row["thread"] for row in report["stacks"]} == {"MainThread", "worker 0", "worker 1", "worker 2"}


def test_a_python_with_a_gil_is_refused():
    python = os.environ.get("PROFLENS_TEST_GIL_PYTHON") or shutil.which(f"python3.{sys.version_info.minor}")
    program = "import sys; print(sys.abiflags, flush=True); input()"
    if not python:
        pytest.skip("this version is not installed with a GIL")
    with subprocess.Popen([python, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            if b"t" in process.stdout.readline():
                pytest.skip("this version is not installed with a GIL")
            with pytest.raises(Refusal, match="runs a Python with a GIL"), attached(process.pid):
                pass
        finally:
            process.kill()

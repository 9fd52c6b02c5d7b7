"""Programs that a test signals while they run."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

from programs import environment

# PROFLENS_TEST_FULL=1 runs the stress tests at their full size.
FULL = os.environ.get("PROFLENS_TEST_FULL") == "1"
EXACT = "--measure=exact"  # for a test that counts hits


@contextmanager
def started(sandbox, *arguments, env=None):
    """`python ARGUMENTS` in a process group of its own, which does not outlive the block."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=sandbox.folder,
        env=environment(env),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def profiled(sandbox, source, *flags, env=None):
    sandbox.write("program.py", source)
    return started(sandbox, "-m", "proflens", "run", *flags, "program.py", env=env)


def until(condition, seconds=60):
    """Its first true result."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def killed_once(sandbox, source, is_logged, *flags, env=None):
    """The report of a program that prints its pid, and gets SIGKILL once its logged report is as awaited."""
    with profiled(sandbox, source, "-q", *flags, env=env) as run:
        pid = int(run.stdout.readline())
        until(lambda: time.sleep(0.1) or is_logged(sandbox.report("program.proflens")))
        os.kill(pid, signal.SIGKILL)
        assert run.wait(60) == -signal.SIGKILL
    return sandbox.report("program.proflens")


def endings(report, role):
    return sorted(str(process["ending"]) for process in report["processes"] if process["role"] == role)

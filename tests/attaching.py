"""Programs that know nothing of proflens, to attach to."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from running import started

from proflens.attach.job import AttachedJob
from proflens.recorder.request import Request
from proflens.views.document import document

_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
needs_ptrace = pytest.mark.skipif(
    os.geteuid() != 0 and _YAMA.exists() and int(_YAMA.read_text()) > 0,
    reason="Yama lets only a parent attach",
)

# Its main thread computes, runs native code and sleeps in turn.
THREE_WAYS = """
    import hashlib, os, threading, time
    def compute():
        for number in range(200_000): total = number * number % 7  # python
    def digest():
        hashlib.pbkdf2_hmac("sha256", b"a", b"b", 50_000)  # native
    def parked():
        threading.Event().wait()  # parked
    threading.Thread(target=parked, name="idler", daemon=True).start()
    print(os.getpid(), flush=True)
    while True:
        began = time.thread_time()
        compute()
        digest()
        pause = max(0.02, (time.thread_time() - began) / 4)  # a fair share on a slow machine too
        time.sleep(pause)  # sleep
"""


@contextmanager
def target(sandbox, source, *arguments, **options):
    """It has printed its first line."""
    with started(sandbox, sandbox.write("target.py", source), *arguments, **options) as process:
        assert process.stdout.readline(), process.stderr.read()
        yield process


@contextmanager
def attached(pid, **request):
    job = AttachedJob(pid, Request(**request))
    try:
        yield job
    finally:
        job.stop()


def report_once(job, condition, seconds=90):
    """Its first JSON report that meets the condition."""
    deadline, pause = time.monotonic() + seconds, 0.1
    while job.follow() and not condition(report := document(job.tables())):
        assert time.monotonic() < deadline, report["stacks"]
        time.sleep(pause := min(2 * pause, 1))
    return report


def samples_at(report, text):
    return sum(row["samples"] for row in report["lines"] if text in (row["source"] or ""))

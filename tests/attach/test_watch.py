"""`proflens watch`, in a real pseudo-terminal and in a pipe."""

import fcntl
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import time
from contextlib import contextmanager

import pytest
from attaching import THREE_WAYS, needs_ptrace, target
from programs import environment
from running import profiled, started, until

from proflens import cli

pytestmark = needs_ptrace
pyte = pytest.importorskip("pyte")

JOB = """
    import multiprocessing as mp, os, threading, time
    def worker():
        while True:
            time.sleep(0.05)  # [red]\\x1b[2J in the worker
    def twice(lock):
        with lock:
            with lock: pass
    mp.get_context("fork").Process(target=worker, daemon=True).start()
    threading.Thread(target=twice, args=[threading.Lock()], daemon=True).start()
    print(flush=True), input()
""".replace("\\x1b", "\x1b")


class Window:
    """What a terminal shows of a command."""

    def __init__(self, sandbox, arguments):
        self.near, self.far = pty.openpty()
        self.screen = pyte.Screen(80, 24)
        self._stream, self.written = pyte.ByteStream(self.screen), b""
        self.resize(80, 24)
        self.settings = termios.tcgetattr(self.far)
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), self.far)
        command = [sys.executable, "-m", "proflens", "watch", *map(str, arguments)]
        variables = environment({"TERM": "xterm", "PYTHONIOENCODING": "utf-8"})
        self.process = subprocess.Popen(command, cwd=sandbox.folder, env=variables, **ends)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.near, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def text(self, seconds=0.1):
        while select.select([self.near], [], [], seconds)[0]:
            self._stream.feed(data := os.read(self.near, 65536))
            self.written, seconds = self.written + data, 0.02
        return "\n".join(line.rstrip() for line in self.screen.display)

    def shows(self, *phrases, keys=""):
        os.write(self.near, keys.encode())
        deadline = time.monotonic() + 40
        while not all(phrase in self.text() for phrase in phrases):
            assert time.monotonic() < deadline, self.text()
        return self.text(0)

    def is_as_it_was(self):
        self.text()
        has_left = self.written.rindex(b"\x1b[?1049l") > self.written.rindex(b"\x1b[?1049h")
        return has_left and not self.screen.cursor.hidden and termios.tcgetattr(self.far) == self.settings


@contextmanager
def watching(sandbox, *arguments):
    window = Window(sandbox, arguments)
    try:
        yield window
    finally:
        window.process.kill(), window.process.wait(), os.close(window.near), os.close(window.far)


def test_a_job_by_its_path(sandbox):
    with profiled(sandbox, JOB, "-q") as run:
        run.stdout.readline()
        with watching(sandbox, "program.proflens") as window:
            text = window.shows("! Deadlock", "2 processes", "Memory", "worker", r"[red]\x1b[2J", "q: quit")
            assert text.startswith("python program.py") and "still running" not in text
            window.shows(">  worker", " of worker", keys="\x1b[B\x1b[B")
            assert "twice" not in window.shows("MainThread of worker", "Enter: back", keys="\r")
            window.shows("Thread-1 (twice) of pid", keys="\x1b[D")
            window.resize(50, 8)
            until(lambda: window.text().splitlines()[7:] == ["Up/Down, Space: scroll   Left/Right: process"])
            window.resize(80, 24)
            run.communicate("\n", timeout=60)
            window.shows("The job has ended: `proflens report program.proflens`")
            assert window.process.wait(60) == 0 and window.is_as_it_was()


@pytest.mark.parametrize("way_out", ["q", signal.SIGTERM])
def test_any_process_by_its_id(sandbox, way_out):
    with target(sandbox, THREE_WAYS) as process, watching(sandbox, process.pid) as window:
        window.shows("for number in", "pbkdf2_hmac", "cores busy", "steady")
        os.write(window.near, b"q") if way_out == "q" else window.process.send_signal(way_out)
        assert window.process.wait(60) == 0 and window.is_as_it_was() and process.poll() is None


def test_without_a_terminal_it_prints_lines_and_each_finding_once(sandbox):
    with (
        target(sandbox, JOB) as process,
        started(sandbox, "-m", "proflens", "watch", process.pid, "--every", "500ms") as watch,
    ):
        lines = []
        while sum(line.startswith("! ") for line in lines[:-2]) < 1:
            lines.append(watch.stdout.readline())
            assert lines[-1], watch.stderr.read()
        print(file=process.stdin, flush=True)
        lines += watch.stdout.readlines()
        assert watch.wait(60) == 0
    assert lines[-1] == f"Process {process.pid} has ended.\n" and "\x1b" not in "".join(lines)
    assert sum(line.startswith("! Deadlock") for line in lines) == 1
    assert any("cores busy" in line and "% in target.py:" in line for line in lines)


def test_a_path_that_no_job_writes_to(tmp_path, capsys):
    assert cli.main(["watch", str(tmp_path / "train.proflens")]) == 2
    assert "no job is writing to that path" in capsys.readouterr().err

"""`proflens attach`: its endings and its refusals."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from attaching import THREE_WAYS, attached, needs_ptrace, report_once, samples_at, target
from programs import line
from running import started, until

from proflens import cli
from proflens.attach import refusals

pytestmark = needs_ptrace


def refusal(capsys, *arguments):
    assert cli.main(["attach", *map(str, arguments)]) == 2
    (said,) = capsys.readouterr().err.splitlines()
    return said


def test_it_saves_and_reports_when_the_time_is_up(sandbox):
    source = 'PASSWORD = "hunter2"\n' + THREE_WAYS.replace("\n    ", "\n")
    with target(sandbox, source, "--token", "hunter2") as process:
        result = sandbox.proflens("attach", process.pid, "--for", "500ms", "--html", "page.html")
        assert process.poll() is None
    assert "Profile of python" in result.stdout and f"Saved {process.pid}.proflens" in result.stderr
    assert sandbox.report(f"{process.pid}.proflens")["processes"][0]["wall_ns"] >= 0.5e9
    assert b"hunter2" not in (sandbox.folder / f"{process.pid}.proflens").read_bytes()
    assert (sandbox.folder / "page.html").read_text().startswith("<!doctype html>")


@pytest.mark.parametrize(
    ("last_line", "ending", "said"),
    [
        ("input()", "detached", ""),
        ("os._exit(3)", "gone", "exited; what was sampled"),
        ("os.execvp('sleep', ['sleep', '100'])", "exec", "replaced its program"),
    ],
)
def test_what_was_sampled_is_saved(sandbox, last_line, ending, said):
    source = f"""
        import os, time
        print(flush=True), input()
        time.sleep(0.3)  # seen
        print(flush=True)
        {last_line}
    """
    with (
        target(sandbox, source) as process,
        started(sandbox, "-m", "proflens", "attach", process.pid, "-o", "out.proflens") as attach,
    ):
        assert attach.stderr.readline().startswith("Sampling")
        print(file=process.stdin, flush=True), process.stdout.readline()
        if ending == "detached":
            attach.send_signal(signal.SIGINT)
        assert said in attach.communicate(timeout=60)[1] and attach.returncode == 0
    report = sandbox.report("out.proflens")
    assert report["processes"][0]["ending"] == ending and line(report, "# seen")["samples"]
    assert [finding for finding in report["findings"] if finding["kind"] == "killed"] == []


def test_a_shell_above_python_and_an_exec_into_python(sandbox):
    sandbox.write("second.py", "input()  # second")
    sandbox.write(
        "first.py", "import os, sys\nprint(flush=True), input()\nos.execv(sys.executable, ['p', 'second.py'])"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": sandbox.folder}
    with subprocess.Popen(["sh", "-c", '"$0" first.py; true', sys.executable], **pipes) as shell:
        shell.stdout.readline()
        with attached(shell.pid) as job:
            shell.stdin.write(b"\n"), shell.stdin.flush()
            report = report_once(job, lambda report: samples_at(report, "# second"))
        shell.stdin.write(b"\n")
    assert [row["ending"] for row in report["processes"]] == ["exec", "detached"]


def test_source_that_was_edited_since_the_start_is_doubted(sandbox):
    with target(sandbox, "print(flush=True), input()") as process, attached(process.pid) as job:
        assert not any(
            "changed after" in notice for notice in report_once(job, lambda r: r["lines"])["notices"]
        )
        os.utime(path := sandbox.folder / "target.py", (0, path.stat().st_mtime + 3600))
        assert any(
            "changed after the process started: target.py" in notice for notice in job.tables().notices
        )


def test_no_such_process_and_not_python(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        assert "cat is not CPython" in refusal(capsys, cat.pid)
        cat.stdin.close()
        until(lambda: b") Z " in Path(f"/proc/{cat.pid}/stat").read_bytes())
        assert "it has exited" in refusal(capsys, cat.pid)
    assert "no such process" in refusal(capsys, 2**22 + 1)  # above the kernel's highest
    assert "is not a process id" in refusal(capsys, "train.py")
    assert "is not a time" in refusal(capsys, cat.pid, "--for", "soon")
    assert list(tmp_path.iterdir()) == []


def test_another_version_is_told_where_to_run_it(capsys):
    others = Path.home().glob(".pyenv/versions/3.1[1-5].*/bin/python")
    python = next((path for path in others if f"3.{sys.version_info.minor}." not in path.parts[-3]), None)
    if not python:
        pytest.skip("there is no other Python here")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-c", "print(flush=True), open(0).read()"], **pipes) as process:
        process.stdout.readline()
        assert f"`{python} -m proflens attach {process.pid}`" in refusal(capsys, process.pid)


def test_no_permission(sandbox):
    """Without its capabilities, even root may not read a process that is undumpable."""
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root cannot drop its capabilities here")
    without = ["setpriv", "--bounding-set=-sys_ptrace"] * (os.geteuid() == 0)
    with target(
        sandbox, "import ctypes\nctypes.CDLL(None).prctl(4, 0), print(flush=True), input()"
    ) as process:
        command = [*without, sys.executable, "-m", "proflens", "attach", str(process.pid), "--for", "1s"]
        result = subprocess.run(command, cwd=sandbox.folder, capture_output=True, text=True)
    (said,) = result.stderr.splitlines()
    assert result.returncode == 2 and "no permission" in said and ("SYS_PTRACE" in said or "sudo" in said)


@pytest.mark.parametrize(
    ("owner", "user", "yama_scope", "may_trace", "remedy"),
    [
        (1000, 1000, 1, False, "sysctl kernel.yama.ptrace_scope=0"),
        (0, 0, 3, True, "start it with `proflens run`"),
        (0, 0, 1, False, "--cap-add SYS_PTRACE"),
        (0, 1000, 1, False, "belongs to root; run `sudo "),
    ],
)
def test_remedies(owner, user, yama_scope, may_trace, remedy):
    assert remedy in refusals.remedy(owner, user, yama_scope, may_trace)

"""A program that restricts itself, or removes our files, runs as it would have and is still recorded."""

import os
import sys
import tempfile

import pytest
from programs import line
from running import endings

# The log thread tries a checkpoint and is waited for, when an exec fails.
PROGRAM = """
    import ctypes, os, resource, shutil, signal, subprocess, sys
    def checkpoint():
        try:
            os.execv("/", ["a folder"])
        except OSError:
            pass
    {}
    checkpoint()
    counted = 1
"""


def run(sandbox, *statements, flags=(), **options):
    sandbox.write("program.py", PROGRAM.format("\n    ".join(statements)))
    return sandbox.proflens("run", "-q", "--measure", "exact", *flags, "program.py", **options)


def assert_whole(sandbox, result, name="program.proflens"):
    report = sandbox.report(name)
    assert (result.stderr, report["complete"], line(report, "counted")["hits"]) == ("", True, 1)
    return report


def test_at_the_limit_on_descriptors_to_the_very_end(sandbox):
    assert_whole(sandbox, run(sandbox, "resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))"))


def test_a_log_that_could_not_be_written_for_a_while_goes_on(sandbox):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, ({}, resource.RLIM_INFINITY))"
    result = run(sandbox, limit.format(100), "checkpoint()", limit.format("resource.RLIM_INFINITY"))
    assert_whole(sandbox, result)


@pytest.mark.parametrize("switch", ["run", "variable"])
def test_the_file_size_limit_does_not_kill_a_program_that_writes_nothing(sandbox, switch):
    limit = "signal.signal(signal.SIGXFSZ, signal.SIG_DFL), resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    child = "os.fork() or os.kill(os.getpid(), 9); os.wait()"
    if switch == "run":
        report = assert_whole(sandbox, run(sandbox, limit, "os.fork() or os._exit(0); os.wait()"))
        assert (endings(report, "main"), endings(report, "worker")) == (["exit"], ["exit"])
    else:
        source = f"import os, resource, signal, proflens\nproflens.profile(lambda: 1)()\n{limit}\n{child}"
        env = {"PROFLENS": "time", "PROFLENS_SAVE_FILE": "out.txt"}
        assert "file too large" in sandbox.python(sandbox.write("program.py", source), env=env).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_after_dropping_root_also_in_children(sandbox):
    with tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        os.chmod(temporary, 0o755)
        child = "os.fork() or os._exit(0); os.wait()"
        result = run(sandbox, "os.setgid(65534), os.setuid(65534)", child, env={"TMPDIR": temporary})
        assert not os.listdir(temporary)
    assert endings(assert_whole(sandbox, result), "worker") == ["exit"]


def empty_the_output_after(sandbox, child, temporary):
    (sandbox.folder / "out").mkdir()
    return run(
        sandbox,
        f"subprocess.run([sys.executable, '-c', {child!r}])",
        "shutil.rmtree('out'), checkpoint(), os.mkdir('out')",
        "subprocess.run([sys.executable, '-c', 'pass'])",
        "assert not os.listdir('out')",
        flags=["-o", "out/p.proflens"],
        env={"TMPDIR": str(temporary)},
    )


@pytest.mark.parametrize("other_file_system", [False, True])
def test_a_program_that_empties_the_output_folder_loses_no_process(sandbox, other_file_system):
    result = empty_the_output_after(sandbox, "pass", "/dev/shm" if other_file_system else sandbox.folder)
    report = assert_whole(sandbox, result, "out/p.proflens")
    assert (endings(report, "worker"), os.listdir(sandbox.folder / "out")) == (["exit"] * 2, ["p.proflens"])
    assert "was removed during the run" in report["notices"][0]


def test_the_copy_from_before_a_failed_exec_does_not_stand_for_a_killed_process(sandbox):
    sandbox.write("no_program", "neither a script nor a binary")
    (sandbox.folder / "no_program").chmod(0o755)
    child = "import os\ntry: os.execv('no_program', ['x'])\nexcept OSError: os.kill(os.getpid(), 9)"
    empty_the_output_after(sandbox, child, "/dev/shm")
    assert endings(sandbox.report("out/p.proflens"), "worker") == ["exit"]


@pytest.mark.parametrize("measure", ["samples", "lines"])
@pytest.mark.parametrize("library", ["ctypes.CDLL(None)", "os"][: 1 + hasattr(os, "unshare")])
def test_unshare_finds_one_thread(sandbox, library, measure):
    # CLONE_THREAD needs no privilege, and fails beside a second thread just as CLONE_NEWUSER does.
    sandbox.write("program.py", f"import ctypes, os\nprint({library}.unshare(0x10000))")
    plain = sandbox.python("program.py").stdout
    assert sandbox.proflens("run", "-q", "--measure", measure, "program.py").stdout == plain != "-1\n"
    assert sandbox.report("program.proflens")["complete"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="it never warns")
@pytest.mark.parametrize("threads", [0, 1])
def test_a_fork_warns_only_of_the_programs_own_threads(sandbox, threads):
    source = f"""
        import os, threading
        for _ in range({threads}):
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        os.fork() or os._exit(0)
    """
    sandbox.write("program.py", source)
    assert sandbox.proflens("run", "-q", "program.py").stderr.count("is multi-threaded") == threads

"""Logs that are cut, damaged, left by other jobs, or caught in the middle of being written."""

import os
import random
import shlex
import shutil
import signal
import struct
import time
import zlib
from contextlib import suppress

import pytest
from programs import Sandbox, line
from running import FULL, profiled, started, until

import proflens
from proflens.storage.job_logs import read_job_files
from proflens.storage.log_format import COMMIT, HEADER
from proflens.storage.log_reader import read_log
from proflens.views.document import document

# A failed exec writes two checkpoints, without a second's wait.
CHECKPOINT = """
    import glob, os, shutil
    def checkpoint():
        try:
            os.execv("/", ["a folder"])
        except OSError:
            pass
"""


@pytest.fixture(scope="module", params=["--timeline", "--measure=samples"])
def log(request, tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("log"))
    source = """
    for step in range(2):
        counted = bytearray(5000)
        sum(range(1_000_000))
    checkpoint()  # writes two; more could have the log rewritten
    shutil.copy(*glob.glob("*.parts/*/*.log"), "copy")
    """
    sandbox.run(CHECKPOINT + source, request.param, "--exclude", "glob,shutil")
    return (sandbox.folder / "copy").read_bytes()


def records(log):
    """Whether it ends a checkpoint, and where the payload starts and ends."""
    end = len(HEADER)
    while end < len(log):
        size, _ = struct.unpack_from("<II", log, end)
        yield log.startswith(COMMIT, end + 8), end + 8, (end := end + 8 + size)


def wall_time(log):
    try:
        return read_log(log).processes[0].wall_ns
    except proflens.ProflensError:
        return None


def test_a_log_cut_or_damaged_anywhere_loads_up_to_its_last_good_checkpoint(log):
    ends = [end for commits, _, end in records(log) if commits]
    times = {end: wall_time(log[:end]) for end in ends}
    assert len(set(times.values())) == len(ends) >= 3
    chance = random.Random(0)
    edges = {end + step for end in ends for step in (-len(COMMIT) - 9, -1, 0, 1) if end + step < len(log)}
    heads = chance.sample([start - 8 + step for _, start, _ in records(log) for step in (-1, 0, 4, 8)], 40)
    for place in range(len(log)) if FULL else {*edges, *heads, *chance.sample(range(len(log)), 40)}:
        expected = next((times[end] for end in reversed(ends) if end <= place), None)
        assert wall_time(log[:place]) == expected, place
        assert wall_time(log[:place] + bytes([log[place] ^ 0x40]) + log[place + 1 :]) == expected, place


def test_nonsense_with_a_valid_checksum_is_read_or_skipped_with_a_notice(log):
    chance, all_records = random.Random(1), list(records(log))
    last = [end for commits, _, end in all_records if commits][-2]
    chosen = [
        (start, end)
        for commits, start, end in all_records
        if not commits and (start > last or log.startswith(b"append", start))
    ]
    skipped = 0
    for _ in range(4000 if FULL else 200):
        damaged, (start, end) = bytearray(log), chance.choice(chosen)
        cells = log.index(b"\n", start) + 1
        place = chance.randrange(cells if chance.random() < 0.9 and end - cells > 8 else start, end - 8)
        number = chance.choice([0, 1, -1, chance.randrange(50), 2**31, 2**62, chance.getrandbits(63)])
        struct.pack_into("<q", damaged, place, number)
        struct.pack_into("<I", damaged, start - 4, zlib.crc32(damaged[start:end]))
        report = document(read_job_files([("damaged.log", damaged)]))
        assert report["processes"] or "damaged.log was skipped" in report["notices"][0]
        skipped += not report["processes"]
    assert skipped


@pytest.mark.parametrize("seed", range(200 if FULL else 6))
def test_sigkill_at_any_moment_leaves_a_profile_that_opens(sandbox, seed):
    """Even seeds strike among checkpoints and compactions; odd ones as the program ends and is merged."""
    chance, in_merge = random.Random(seed), seed % 2
    source = f"""
    checkpoint()
    print(flush=True)
    for step in range({20 if in_merge else 10**9}):
        counted = bytearray(5000)
        checkpoint()
    """
    with profiled(sandbox, CHECKPOINT + source, "-q", "--measure=exact") as run:
        run.stdout.readline()
        if seed % 4 == 3:  # while the profile itself is written
            until(lambda: run.poll() is not None or list(sandbox.folder.glob(".proflens-*")))
        time.sleep(chance.uniform(0, 0.01 if seed % 4 == 3 else 0.3))
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
    report = sandbox.report("program.proflens")
    assert line(report, "def checkpoint")["hits"] == 1
    (process,) = report["processes"]
    assert in_merge or not report["complete"] or process["ending"] == "exec"  # struck inside the attempt


def test_the_logs_of_a_killed_job_never_join_the_next(sandbox):
    with profiled(sandbox, "print(flush=True)\ninput()") as run:
        run.stdout.readline()
    report = sandbox.run("newer = 1", "--measure=lines")
    assert (len(report["processes"]), report["complete"], line(report, "newer")["hits"]) == (1, True, 1)


def test_logs_are_kept_when_the_profile_cannot_be_saved(sandbox):
    sandbox.write("program.py", "import os\nos.mkdir('program.proflens')")
    assert "which are kept" in sandbox.proflens("run", "-q", "--measure=lines", "program.py").stderr
    assert line(sandbox.report("program.proflens.parts"), "mkdir")["hits"] == 1


def sabotaged(sandbox, module, function, action, status):
    """What `proflens run` says when it does that in place of one of its own functions."""
    sandbox.write("program.py", "counted = 1\nraise SystemExit(7)")
    supervisor = f"""
        import signal, sys, proflens.cli, proflens.{module}
        proflens.{module}.{function} = lambda *_, **__: {action}
        sys.exit(proflens.cli.main(["run", "--measure=lines", "program.py"]))
    """
    (temporary := sandbox.folder / "temporary").mkdir()
    result = sandbox.python(
        sandbox.write("supervisor.py", supervisor), status=status, env={"TMPDIR": temporary}
    )
    assert not list(temporary.iterdir()) and not list(sandbox.folder.glob(".proflens-*"))
    (said,) = result.stderr.splitlines()
    return said


@pytest.mark.parametrize(
    ("action", "status"), [("signal.raise_signal(2)", -2), ("signal.raise_signal(15)", -15), ("1 / 0", 7)]
)
def test_a_save_that_is_interrupted_or_fails_names_the_command_that_finishes_it(sandbox, action, status):
    said = sabotaged(sandbox, "storage.profile_file", "_build", action, status)
    sandbox.python("-m", *shlex.split(said.split("`")[1]))
    shutil.rmtree(sandbox.folder / "program.proflens.parts")
    assert line(sandbox.report("program.proflens"), "counted")["hits"] == 1


def test_a_report_that_fails_costs_neither_the_profile_nor_the_status(sandbox):
    assert "ZeroDivisionError" in sabotaged(sandbox, "reporters", "write_report", "1 / 0", 7)
    assert line(sandbox.report("program.proflens"), "counted")["hits"] == 1


def test_a_child_of_an_earlier_block_adds_nothing_to_a_later_one(sandbox):
    """Both blocks have the same path in the environment, and the child misses the end of the first."""
    source = """
        import os, signal, time, proflens
        from proflens.jobs import child_shutdown
        from proflens.recorder import lifecycle
        child_shutdown._PATIENCE = 0
        with proflens.record("time"):
            first = os.environ["PROFLENS_MANIFEST"]
            if not (child := os.fork()):
                os.kill(os.getpid(), signal.SIGSTOP)
                while lifecycle.running:
                    time.sleep(0.01)
                os._exit(0)
            os.waitpid(child, os.WUNTRACED)
        with proflens.record("time") as run:
            os.kill(child, signal.SIGCONT), os.waitpid(child, 0)
            print(os.environ["PROFLENS_MANIFEST"] == first)
        print(len(run.profile.to_dict()["processes"]), [name for name in os.environ if "PROFLENS" in name])
    """
    assert sandbox.python(sandbox.write("program.py", source)).stdout == "True\n1 []\n"


def test_two_jobs_with_one_output_lose_nothing(sandbox):
    sandbox.write("program.py", "print(flush=True)\ninput()")
    command = ("-m", "proflens", "run", "-q", "--keep-private", "-o", "out.proflens", "program.py")
    with started(sandbox, *command, "first") as first, started(sandbox, *command, "second") as second:
        for job in (first, second):
            job.stdout.readline()
        for job in (first, second):
            print(file=job.stdin, flush=True)
        said = first.stderr.read() + second.stderr.read()
    assert said == "proflens: another job saved out.proflens meanwhile, so this one is in out-2.proflens\n"
    commands = [
        sandbox.report(name)["processes"][0]["command"] for name in ("out.proflens", "out-2.proflens")
    ]
    assert sorted(command.split()[-1] for command in commands) == ["first", "second"]
    assert not (sandbox.folder / "out.proflens.parts").exists()


def test_the_temporary_folder_of_a_killed_process_goes_with_the_next_recording(sandbox):
    temporary = sandbox.write("temporary/proflens-notes/kept", "").parents[1]
    program = """
import os, subprocess, sys, proflens
with proflens.record() as run:
    exec(sys.argv[1])
run.profile.save("saved.proflens")
"""

    def left_after(action, status=0):
        sandbox.python("-c", program, action, env={"TMPDIR": str(temporary)}, status=status)
        return {path.name for path in temporary.iterdir()} - {"proflens-notes"}

    killed = left_after("os.fork() or os._exit(0); os.wait(); os.kill(os.getpid(), 9)", -signal.SIGKILL)
    assert len(killed) == 1
    # A recording that starts inside this one leaves its folder alone.
    inner = "import proflens; proflens.record().start().stop()"
    assert left_after(f"subprocess.run([sys.executable, '-c', {inner!r}], check=True)") == set()
    assert len(sandbox.report("saved.proflens")["processes"]) == 2
    assert (temporary / "proflens-notes/kept").exists()

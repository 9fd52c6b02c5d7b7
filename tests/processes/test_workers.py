"""Every child process is recorded once, however it was started and however it ends."""

import json
import os
import shutil
import signal
import venv
from pathlib import Path

import pytest
from programs import MIB, WORKLOADS, calls, line, needs_shared
from running import EXACT, FULL, endings, profiled

import proflens
from proflens.jobs import manifest

POOL = """
    import json, multiprocessing, sys, proflens

    @proflens.profile
    def work(n):
        return n * 2

    def main():
        work(0)
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            assert pool.map(work, range(4)) == [0, 2, 4, 6]

    if __name__ == "__main__" and sys.argv[2] == "record":
        with proflens.record("time") as run:
            main()
        run.profile.save("out.proflens")
    elif __name__ == "__main__":
        main()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("switch", ["run", "variable", "record"])
def test_a_terminated_pool_has_each_task_once(sandbox, method, switch):
    sandbox.write("pool.py", POOL)
    before = ["-m", "proflens", "run", EXACT, "-q", "-o", "out.proflens"] if switch == "run" else []
    env = {"PROFLENS": "time", "PROFLENS_SAVE_FILE": "out.proflens"} if switch == "variable" else {}
    assert sandbox.python("-W", "error", *before, "pool.py", method, switch, env=env).stderr == ""
    report = sandbox.report("out.proflens")
    assert (line(report, "n * 2")["hits"], line(report, "n * 2", "worker")["hits"]) == (1, 4)
    assert sum(row["count"] for row in calls(report, "work") if row["role"] == "worker") == 4
    assert (report["complete"], report["notices"]) == (True, [])
    assert len(endings(report, "worker")) <= 2  # no helper process is listed
    assert all(row["source"] for row in report["lines"])


def test_workers_that_are_terminated_at_work_lose_nothing(sandbox):
    source = """
        import multiprocessing
        def churn(ready):
            for _ in range(1000):
                counted = 1
            ready.send(None)
            while True:
                block = bytearray(5000)  # so that the signal often finds the tracker locked
        for _ in range(20):
            ours, theirs = multiprocessing.Pipe()
            worker = multiprocessing.get_context("fork").Process(target=churn, args=[theirs])
            worker.start(), ours.recv(), worker.terminate(), worker.join()
            assert worker.exitcode == -15
    """
    report = sandbox.run(source, EXACT)
    assert line(report, "counted = 1", "worker")["hits"] == 20_000
    assert endings(report, "worker") == ["SIGTERM"] * 20


def test_workers_that_torch_ends_in_its_signal_handler_lose_nothing(sandbox):
    source = """
        import multiprocessing, time, torch
        def churn(ready):
            torch._C._set_worker_signal_handlers()  # as a DataLoader's worker does
            for _ in range(1000):
                counted = 1
            ready.send(None)
            while True:
                block = bytearray(5000)
        for _ in range(30):
            ours, theirs = multiprocessing.Pipe()
            worker = multiprocessing.get_context("fork").Process(target=churn, args=[theirs])
            worker.start(), ours.recv(), time.sleep(0.005), worker.terminate(), worker.join()
            assert worker.exitcode == 0  # so the handler saw that its parent had sent the signal
    """
    report = sandbox.run(source, "--measure", "exact")
    assert line(report, "counted = 1", "worker")["hits"] == 30_000
    assert endings(report, "worker") == ["exit"] * 30


def test_a_child_with_its_own_python_path_is_recorded_where_proflens_is_installed(sandbox):
    venv.create(sandbox.folder / "env", symlinks=True)
    (packages,) = sandbox.folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(proflens.__file__).parents[1]))
    shutil.copy(Path(manifest.BOOTSTRAP_FOLDER, "proflens.pth"), packages)
    sandbox.write("child.py", "import os, sys\nprint(os.environ['PYTHONPATH'], sys.path)")
    source = """
        import os, subprocess
        os.system("PYTHONPATH=src env/bin/python child.py")
        subprocess.run(["env/bin/python", "child.py"], env={**os.environ, "PYTHONPATH": "src"})
    """
    plain = sandbox.python(sandbox.write("program.py", source))
    result = sandbox.proflens("run", "-q", "--measure", "lines", "program.py")
    report = sandbox.report("program.proflens")
    assert (result.stdout, result.stderr, report["notices"]) == (plain.stdout, "", [])
    assert line(report, "sys.path", "worker")["hits"] == 2


def test_a_python_that_cannot_find_the_job_is_named(sandbox):
    source = """
        import os, subprocess, sys
        python = sys.executable
        hidden = [
            subprocess.Popen([python, "-c", "pass"], env={}).pid,
            subprocess.Popen([python, "-W", "error", "-uI", "-c", "pass"]).pid,
            os.posix_spawn(python, [python, "-S", "-c", "pass"], os.environ),
        ]
        subprocess.run([python, "-Wignore::ImportWarning", "-c", "pass", "-I"])
        subprocess.run([python, "--version"], stdout=subprocess.DEVNULL), subprocess.run(["true"], env={})
        print(*sorted(hidden), sep=", ", end="")
    """
    sandbox.write("program.py", source)
    pids = sandbox.proflens("run", "-q", "program.py").stdout
    (notice,) = sandbox.report("program.proflens")["notices"]
    assert notice.startswith(f"A Python child (pid {pids}) was not recorded")


def test_subprocesses_are_recorded_through_a_shell_and_others_leave_no_trace(sandbox):
    sandbox.write("child.py", "print('child')")
    source = """
        import os, subprocess, sys
        subprocess.run(f"{sys.executable} child.py", shell=True, check=True)
        subprocess.run(["true"], preexec_fn=os.setsid, check=True)
        try:
            subprocess.run(["/no/such/command"])  # its vfork child calls _exit
        except FileNotFoundError:
            survived = True
    """
    report = sandbox.run(source, EXACT)
    assert line(report, "'child'", "worker")["hits"] == line(report, "survived")["hits"] == 1
    assert (endings(report, "main"), endings(report, "worker"), report["complete"]) == (
        ["exit"],
        ["exit"],
        True,
    )


def test_data_loader_workers_have_every_sample_even_beside_torchs_profiler(sandbox):
    source = """
        import torch
        class Squares(torch.utils.data.Dataset):
            def __len__(self):
                return 24
            def __getitem__(self, index):
                return index**2
        with torch.profiler.profile() as theirs:
            list(torch.utils.data.DataLoader(Squares(), batch_size=4, num_workers=2))
        theirs.export_chrome_trace("trace.json")
        kept = torch.utils.data.DataLoader(Squares(), num_workers=2, persistent_workers=True)
        list(kept)
    """
    report = sandbox.run(source, EXACT)
    assert line(report, "index**2", "worker")["hits"] == 48
    assert (len(endings(report, "worker")), report["complete"]) == (4, True)
    assert json.loads((sandbox.folder / "trace.json").read_text())["traceEvents"]


@needs_shared
def test_the_slow_input_of_a_training_run_is_in_its_workers(sandbox):
    sandbox.proflens("run", EXACT, "-q", WORKLOADS / "train.py", 2, 5)
    report = sandbox.report("train.proflens")
    slow = line(report, "# SLOW_INPUT", "worker")
    assert slow["hits"] == 32 and slow["time_ns"] >= 32 * 5e6
    assert [row["role"] for row in report["lines"] if row["source"] == slow["source"]] == ["worker"]


def test_memory_that_workers_share_is_not_added_up(sandbox):
    report = sandbox.run("""
        import multiprocessing
        shared = bytearray(50 << 20)
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(abs, range(4))
    """)
    assert 50 * MIB <= report["memory"]["cpu"]["peak"] < 60 * MIB


def test_workers_that_outlive_a_block_give_all_they_did_in_it_and_then_run_unrecorded(sandbox):
    sandbox.write(
        "program.py",
        """
        import multiprocessing, time, proflens
        from proflens.recorder import _native
        def work(n):
            return n * 2
        def sessions():
            return _native.status()["sessions"]
        with proflens.record("time") as run:
            pool = multiprocessing.get_context("fork").Pool(1)
            pool.map(work, range(7))
        while pool.apply(sessions):
            time.sleep(0.01)
        pool.terminate()
        run.profile.save("out.proflens")
        """,
    )
    assert sandbox.python("program.py").stderr == ""
    report = sandbox.report("out.proflens")
    assert line(report, "n * 2", "worker")["hits"] == 7
    assert (endings(report, "worker"), report["complete"]) == (["outlived"], True)


def test_a_worker_that_never_releases_the_gil_stops_tracing_when_the_job_ends(sandbox):
    source = """
        import os, time, proflens
        from proflens.recorder import _native
        with proflens.record("time"):
            if not os.fork():
                deadline = time.monotonic() + 30
                while _native.status()["sessions"] and time.monotonic() < deadline:
                    pass
                os._exit(_native.status()["sessions"])
        print(os.wait()[1])
    """
    assert sandbox.python(sandbox.write("program.py", source)).stdout == "0\n"


def test_a_child_that_lives_on_neither_holds_up_the_run_nor_dies_of_it(sandbox):
    source = """
        import subprocess, sys
        child = subprocess.Popen([sys.executable, "child.py"], stdout=subprocess.PIPE)
        child.stdout.readline()
    """
    sandbox.write("child.py", "import sys\nprint(flush=True)\nprint(input(), file=sys.stderr)")
    with profiled(sandbox, source, EXACT, "-q") as run:
        assert run.wait(60) == 0
        assert run.communicate("still here\n")[1] == "still here\n"
    report = sandbox.report("program.proflens")
    assert (endings(report, "worker"), report["complete"]) == (["outlived"], True)
    assert line(report, "input()", "worker")["hits"] == 1
    assert not (sandbox.folder / "program.proflens.parts").exists()


def test_a_worker_that_is_killed_is_named_with_its_signal(sandbox):
    report = sandbox.run("""
        import os
        if not os.fork():
            os.kill(os.getpid(), 9)
        os.waitpid(-1, 0)
    """)
    assert (endings(report, "worker"), report["complete"]) == (["SIGKILL"], False)


@pytest.mark.parametrize("measure", ["samples", "exact"])
def test_forking_while_threads_allocate_never_hangs(sandbox, measure):
    forks = 1000 if FULL else 40
    source = f"""
        import os, sys, threading, zlib
        sys.setswitchinterval(1e-4)
        data, done = os.urandom(20_000), False
        def allocate():
            while not done:
                zlib.compress(data), [bytearray(size) for size in (10, 600, 5000)]  # in and out of the GIL
        threads = [threading.Thread(target=allocate) for _ in range(3)]
        [thread.start() for thread in threads]
        for _ in range({forks}):
            if not os.fork():
                in_child = bytearray(100_000)
                os._exit(0)
            assert os.wait()[1] == 0
        done = True
    """
    with profiled(sandbox, source, "--measure", measure, "-q") as run:
        assert run.wait(forks + 60) == 0
    report = sandbox.report("program.proflens")
    assert endings(report, "worker") == ["exit"] * forks
    assert measure == "samples" or line(report, "in_child", "worker")["hits"] == forks
    assert report["complete"]


def test_killing_the_supervisor_kills_the_program(sandbox):
    with profiled(sandbox, "import time\nprint(flush=True)\ntime.sleep(600)") as run:
        run.stdout.readline()
        os.kill(run.pid, signal.SIGKILL)
        assert run.communicate(timeout=60) == ("", "")  # which waits until nothing holds the pipes

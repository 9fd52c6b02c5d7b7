"""One profile from many ranks, with real launchers in both orders."""

import csv
import io
import json
import os
import socket
import sys
from contextlib import ExitStack

import pytest
from mpi_launchers import mpi  # noqa: F401
from programs import WORKLOADS, line, needs_shared
from running import EXACT, endings, started

import proflens
from proflens.jobs import launchers

RUN = ("-m", "proflens", "run", EXACT, "-q", "-o", "out.proflens")
GLOO = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def torchrun():
    """Its port stays bound, so the kernel gives it to nobody else while torchrun starts."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        address = ("--master-addr", "127.0.0.1", "--master-port", holder.getsockname()[1])
        yield lambda nodes=1: (
            "-m",
            "torch.distributed.run",
            *address,
            "--nnodes",
            nodes,
            "--nproc-per-node",
            2,
        )


def roles(report):
    return [(process["role"], process["rank"]) for process in report["processes"]]


def ranks_view(sandbox, *flags):
    return sandbox.proflens(
        "report", "out.proflens", "--view", "ranks", *flags, env={"COLUMNS": "160"}
    ).stdout


def assert_merged(sandbox, expected):
    report = sandbox.report("out.proflens")
    assert (roles(report), report["complete"]) == (expected, True)
    assert sorted(path.name for path in sandbox.folder.glob("out*")) == ["out.proflens"]
    return report


@needs_shared
def test_under_torchrun_the_straggler_works_while_the_other_rank_waits(sandbox, torchrun):
    sandbox.python(*RUN, "--", sys.executable, *torchrun(), WORKLOADS / "ranks.py", env=GLOO)
    report = assert_merged(sandbox, [("main", 0), ("main", 1), ("launcher", None)])
    assert line(report, "# STRAGGLER")["hits"] == 40
    first, second = csv.DictReader(io.StringIO(ranks_view(sandbox, "--format", "csv")))
    assert int(first["waiting_ns"]) + int(first["working_ns"]) == int(first["time_ns"])
    assert int(first["waiting_ns"]) > 0.5e9 and int(second["working_ns"]) > 1.6e9
    working, waiting = ranks_view(sandbox).split("Working time by line")[1].split("Waiting time by line")
    for table, tag, rank in ((working, "# STRAGGLER", "1"), (waiting, "# VICTIM", "0")):
        row = next(row for row in table.splitlines() if tag in row)
        assert row.split("ranks.py")[0].split()[-1] == rank
    one = sandbox.proflens("report", "out.proflens", "--rank", 1, "--format", "json").stdout
    assert roles(json.loads(one)) == [("main", 1)]


WITH_WORKER = """
    import multiprocessing
    def work():
        return "in a worker"
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(work)
"""


def test_torchrun_can_start_proflens_on_each_rank(sandbox, torchrun):
    sandbox.write("program.py", WITH_WORKER)
    sandbox.python(*torchrun(), *RUN, "program.py", env=GLOO)
    report = assert_merged(sandbox, [("main", 0), ("main", 1), ("worker", 0), ("worker", 1)])
    assert line(report, "in a worker", "worker")["hits"] == 2


def test_two_nodes_that_each_run_torchrun_make_one_profile(sandbox, torchrun):
    sandbox.write("program.py", "counted = 1")
    launcher = torchrun(nodes=2)
    with ExitStack() as stack:
        commands = [(*RUN, "--", sys.executable, *launcher, "--node-rank", n, "program.py") for n in (0, 1)]
        nodes = [stack.enter_context(started(sandbox, *command, env=GLOO)) for command in commands]
        assert [node.wait(200) for node in nodes] == [0, 0]
    report = assert_merged(sandbox, [("main", rank) for rank in range(4)] + [("launcher", None)] * 2)
    assert line(report, "counted")["hits"] == 4


def test_an_elastic_restart_on_two_nodes_gives_the_profile_of_the_last_attempt(sandbox, torchrun):
    source = """
        import os, pathlib, time
        is_first = not os.path.exists("failed")
        pathlib.Path(f"started-{is_first}-{os.environ['RANK']}").touch()
        while len(list(pathlib.Path().glob(f"started-{is_first}-*"))) < 2:
            time.sleep(0.01)
        if is_first and os.environ["RANK"] == "1":
            pathlib.Path("failed").touch(), os._exit(1)
        time.sleep(600 * is_first)
        print(os.environ["TORCHELASTIC_RESTART_COUNT"])
    """
    sandbox.write("program.py", source)
    *_, host, _, port = torchrun()[:6]
    rendezvous = ("--rdzv-backend", "c10d", "--rdzv-endpoint", f"{host}:{port}", "--local-addr", host)
    command = (
        "-m",
        "torch.distributed.run",
        "--nnodes",
        2,
        "--max-restarts",
        1,
        *rendezvous,
        *RUN,
        "program.py",
    )
    with started(sandbox, *command, env=GLOO) as first, started(sandbox, *command, env=GLOO) as second:
        counts = sorted(node.communicate(timeout=200)[0] for node in (first, second))
    assert counts == ["0\n", "1\n"]
    assert endings(assert_merged(sandbox, [("main", 0), ("main", 1)]), "main") == ["exit", "exit"]


def test_two_nodes_that_start_their_own_ranks_as_lightning_does_make_one_profile(sandbox, torchrun):
    source = """
        import os, subprocess, sys
        if "LOCAL_RANK" not in os.environ:
            os.environ.update(LOCAL_RANK="0", WORLD_SIZE="4")
            subprocess.Popen([sys.executable, __file__], env=os.environ | {"LOCAL_RANK": "1"})
        import torch.distributed
        rank = 2 * int(os.environ["NODE_RANK"]) + int(os.environ["LOCAL_RANK"])
        torch.distributed.init_process_group("gloo", rank=rank, world_size=4)
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    """
    sandbox.write("program.py", source)
    *_, host, _, port = torchrun()[:6]
    env = GLOO | {"MASTER_ADDR": host, "MASTER_PORT": str(port)}
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(started(sandbox, *RUN, "program.py", env=env | {"NODE_RANK": node}))
            for node in "01"
        ]
        assert [node.wait(200) for node in nodes] == [0, 0]
    assert_merged(sandbox, [("main", rank) for rank in range(4)])


def test_torchrun_in_a_pod_that_has_the_same_rank_still_starts_ranks(sandbox, torchrun):
    sandbox.write("program.py", "counted = 1")
    pod = GLOO | {"RANK": "0", "WORLD_SIZE": "2"}
    sandbox.python(*RUN, "--", sys.executable, *torchrun(), "program.py", env=pod)
    assert_merged(sandbox, [("main", 0), ("main", 1), ("launcher", None)])


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"]])
def test_the_option_that_deepspeed_puts_first_goes_to_the_program(sandbox, program):
    sandbox.write("program.py", "import sys\nprint(*sys.argv[1:])")
    result = sandbox.proflens("--local_rank=1", "run", "-q", *program, "--epochs", 2)
    assert result.stdout == "--local_rank=1 --epochs 2\n"


def test_successive_jobs_with_one_address_never_mix_even_where_their_ranks_would_fit(sandbox):
    sandbox.write("program.py", "print(flush=True)\ninput()")

    def rank(number, job):
        env = {"RANK": str(number), "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}
        return started(sandbox, *RUN, "--keep-private", "program.py", job, env=env)

    def jobs():
        found = sandbox.report("out.proflens")["processes"]
        return [(process["rank"], (process["command"] or "missing").split()[-1]) for process in found]

    with rank(0, "first") as killed:
        killed.stdout.readline()
    with rank(1, "second") as early:
        early.stdout.readline()
        assert jobs() == [(1, "second"), (0, "missing")]
        with rank(0, "second") as late:
            late.communicate("\n"), early.communicate("\n")
    assert jobs() == [(0, "second"), (1, "second")]


def test_ranks_that_the_program_spawns_itself_are_ranks(sandbox):
    report = sandbox.run(
        """
        import os, torch.distributed, torch.multiprocessing
        def train(rank):
            torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/s", rank=rank, world_size=2)
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
        """,
        env=GLOO,
    )
    assert roles(report) == [("main", 0), ("main", 1), ("launcher", None)]


MPI_PROGRAM = """
    import time
    from mpi4py import MPI
    time.sleep(0.5 * (MPI.COMM_WORLD.rank == 2))
    MPI.COMM_WORLD.Barrier()
"""


@pytest.mark.parametrize("order", ["mpiexec first", "proflens first"])
def test_mpi_ranks_make_one_profile(sandbox, mpi, order):  # noqa: F811
    sandbox.write("program.py", MPI_PROGRAM)
    if order == "mpiexec first":
        mpi.python(sandbox, 3, *RUN, "--wrap", "mpi", "program.py")
    else:
        sandbox.python(
            *RUN, "--wrap", "mpi", "--", *mpi.mpiexec(3), sys.executable, "program.py", env=mpi.env
        )
    report = assert_merged(sandbox, [("main", 0), ("main", 1), ("main", 2)])
    assert line(report, "Barrier")["hits"] == 3
    assert "Barrier" in ranks_view(sandbox).split("Waiting time by line")[1]


def test_a_rank_that_dies_blocks_nobody_and_is_named(sandbox, mpi):  # noqa: F811
    source = (
        MPI_PROGRAM
        + "    MPI.COMM_WORLD.rank == 1 and __import__('os').abort()\n    MPI.COMM_WORLD.Barrier()"
    )
    sandbox.write("program.py", source)
    assert mpi.python(sandbox, 2, *RUN, "program.py", status=None).returncode
    report = sandbox.report("out.proflens")
    assert (roles(report), report["complete"]) == ([("main", 0), ("main", 1)], False)
    assert "Rank 1 crashed with SIGABRT; it was last seen in program.py:5" in ranks_view(sandbox)


def slurm_task(rank, step, tasks=2):
    """What srun sets."""
    names = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    return dict(zip(names, map(str, (77, step, rank, tasks)), strict=True))


def test_a_rank_that_never_starts_is_missing_until_it_does_and_other_steps_stay_out(sandbox):
    sandbox.write("program.py", "import sys\nlen(sys.argv) > 1 and (print(flush=True), input())")
    with started(sandbox, *RUN, "program.py", "--older", env=slurm_task(1, step=0)) as killed:
        killed.stdout.readline()
    sandbox.python(*RUN, "program.py", env=slurm_task(0, step=1))
    report = sandbox.report("out.proflens")
    assert (endings(report, "main"), report["complete"]) == (["exit", "missing"], False)
    assert "Rank 1 is missing" in ranks_view(sandbox)

    sandbox.python(*RUN, "program.py", env=slurm_task(1, step=1))
    report = sandbox.report("out.proflens")
    assert (roles(report), report["complete"]) == ([("main", 0), ("main", 1)], True)
    assert not any("--older" in process["command"] for process in report["processes"])


def test_a_command_typed_into_the_shell_of_srun_is_no_rank_but_the_tasks_of_another_srun_are():
    shell = slurm_task(0, step=0, tasks=4) | {
        "SLURM_PTY_PORT": "4000",
        "SLURM_TASK_PID": str(os.getpgrp() + 1),
    }
    assert launchers.rank_in(shell) is None
    assert launchers.rank_in(shell | {"SLURM_TASK_PID": str(os.getpgrp())}) == ("SLURM_PROCID", 0, 4)
    assert launchers.rank_in(shell | {"SLURM_PROCID": "1"}) == ("SLURM_PROCID", 1, 4)


def test_a_program_that_sets_rank_for_itself_keeps_its_workers(sandbox):
    report = sandbox.run("""
        import multiprocessing, os
        if __name__ == "__main__":
            os.environ.update(RANK="0", WORLD_SIZE="1")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(abs, [1])
    """)
    assert roles(report) == [("main", None), ("worker", None)]
    assert "no ranks" in sandbox.proflens("report", "program.proflens", "--view", "ranks").stdout


def test_ranks_that_a_switch_profiles_each_keep_their_file(sandbox):
    sandbox.write("program.py", "import proflens\nproflens.profile(lambda: 1)()")
    for rank in (0, 1):
        switch = {"PROFLENS": "time", "PROFLENS_SAVE_FILE": "out.proflens"}
        sandbox.python("program.py", env=switch | slurm_task(rank, step=0))
    files = sorted(sandbox.folder.glob("out*"))
    assert [file.name for file in files] == ["out.proflens", "out.rank1.proflens"]
    assert roles(proflens.load(*files).to_dict()) == [("main", 0), ("main", 1)]


def test_a_block_in_one_rank_misses_no_other(monkeypatch):
    for name, value in slurm_task(1, step=0).items():
        monkeypatch.setenv(name, value)
    with proflens.record("time") as run:
        pass
    report = run.profile.to_dict()
    assert (roles(report), report["complete"]) == ([("main", 1)], True)

"""A server, ranks and loaders, from outside."""

from contextlib import ExitStack

import pytest
import real_targets
from attaching import attached, report_once, samples_at
from handmade import report as written
from programs import findings
from running import started
from twins import alarms

from proflens.analysis.time.stalls import A_WHILE_NS


def test_uvicorn_under_load(sandbox):
    pytest.importorskip("uvicorn")
    with started(sandbox, sandbox.write("server.py", real_targets.SERVER)) as server:
        client = sandbox.write("client.py", real_targets.CLIENT)
        with started(sandbox, client, server.stdout.readline()), attached(server.pid) as job:
            report = report_once(job, lambda report: samples_at(report, "# hot") >= 50)
    own = [row for row in report["lines"] if row["work_ns"] and row["function"] != "<module>"]
    assert "# hot" in max(own, key=lambda row: row["work_ns"])["source"]
    assert not findings(report, "stuck")


def test_torchrun_with_a_deadlock(sandbox):
    script = sandbox.write("ranks.py", real_targets.DEADLOCKED_RANKS)
    with started(sandbox, *real_targets.TORCHRUN, script, env=real_targets.LOOPBACK) as launcher:
        try:
            assert launcher.stdout.readline()
            with attached(launcher.pid) as job:
                report = report_once(job, lambda report: findings(report, "stuck_ranks"))
                text = written(job.tables(), "stacks")
        finally:
            launcher.terminate(), launcher.wait(60)  # its ranks have sessions of their own
    first = report["findings"][0]
    assert (first["kind"], first["rank"], first["line"]) == ("stuck_ranks", 2, 5)
    assert "rank 2 in all_gather at ranks.py:5; ranks 0-1 in all_reduce at ranks.py:6" in first["message"]
    assert [row["role"] for row in report["processes"]] == ["main", "main", "main", "launcher"]
    assert 0 < text.index("MainThread of rank 2") < text.index("2 threads: MainThread of ranks 0-1")


# One import of torch serves four jobs.
TWINS = """
    import os, signal, time, torch, torch.distributed as dist, torch.multiprocessing as mp
    class Items(torch.utils.data.Dataset):
        def __init__(self, hangs): self.hangs = hangs
        def __len__(self): return 1000
        def __getitem__(self, index):
            if self.hangs and index == 3:
                os.read(os.pipe()[0], 1)  # hangs
            for _ in range(200 * (index == 3)): time.sleep(0.2)
            return index
    def loader(is_faulty):
        for batch in torch.utils.data.DataLoader(Items(is_faulty), num_workers=2): pass
    def rank(number, is_faulty):
        dist.init_process_group("gloo", f"file://{os.getcwd()}/{is_faulty}", rank=number, world_size=2)
        if number == 0 and is_faulty:
            dist.broadcast(torch.zeros(1), 1)  # only one
        while number == 0: time.sleep(0.2)
        dist.barrier()
    def ranks(is_faulty):
        mp.start_processes(rank, (is_faulty,), nprocs=2, start_method="fork")
    print(*(os.fork() or job(faulty) for job in (loader, ranks) for faulty in (True, False)), flush=True)
    signal.pause()
"""


def test_a_worker_that_hangs_and_ranks_that_were_spawned(sandbox):
    def has_waited(report):
        return any(row["collective"] and row["blocked_ns"] > A_WHILE_NS + 1e9 for row in report["stacks"])

    with (
        started(sandbox, sandbox.write("twins.py", TWINS), env=real_targets.LOOPBACK) as root,
        ExitStack() as stack,
    ):
        jobs = [stack.enter_context(attached(int(pid))) for pid in root.stdout.readline().split()]
        loader = report_once(
            jobs[0], lambda report: [j.follow() for j in jobs] and findings(report, "stuck_loader")
        )
        ranks, slow_rank = (report_once(job, has_waited) for job in jobs[2:])
        slow_loader = report_once(jobs[1], lambda report: True)
    assert [(f["kind"], f["line"]) for f in alarms(loader)[:1]] == [("stuck_loader", 7)]
    assert "waiting to read" in loader["findings"][0]["message"]
    assert [(f["kind"], f["line"]) for f in alarms(ranks)[:1]] == [("stuck_ranks", 15)]
    assert len(slow_loader["processes"]) == len(slow_rank["processes"]) == 3
    assert [f for f in slow_loader["findings"] + slow_rank["findings"] if f["kind"].startswith("stuck")] == []

"""Unedited programs under `proflens run`."""

import pytest
from programs import MIB, WORKLOADS, line, needs_shared
from running import killed_once
from small_models import by_path

import proflens


@needs_shared
def test_the_slow_gate_is_found(sandbox):
    sandbox.proflens("run", "-q", "-o", "out.proflens", WORKLOADS / "train.py", 4, 0)
    report = sandbox.report("out.proflens")
    rows = by_path(report)
    longest = {
        m.path: m.backward_outlier_ns for m in proflens.load(sandbox.folder / "out.proflens")._tables.modules
    }
    paths = [f"blocks.{n}.gate" for n in range(4)]
    gates = [(rows[path]["backward_ns"] - longest[path]) / 3e6 for path in paths]  # one step may have stalled
    slow = gates.pop(2)
    assert slow >= 59.5
    assert max(gates) < slow / 2
    assert line(report, "GateFn.apply")["backward_ns"] >= 4 * 59.5e6
    assert (rows[""]["parameters"], rows[""]["calls"]) == (795_112, 4)
    saved = rows[""]["saved_bytes"] + report["outside_modules"][0]["saved_bytes"]
    assert saved / MIB == pytest.approx(24.55, abs=0.03)


def test_a_killed_job_keeps_its_modules(sandbox):
    source = """
        import os, torch, proflens
        model = torch.nn.Sequential(torch.nn.Linear(4, 4))
        model(torch.ones(1, 4)).sum().backward()
        print(os.getpid(), flush=True), input()
    """
    report = killed_once(sandbox, source, lambda report: report["processes"][0]["last_line"] == 4)
    assert not report["complete"]
    assert by_path(report)["0"]["backward_ns"] > 0


@pytest.mark.long
def test_ranks_of_ddp_add_up_and_keep_their_gradients(sandbox):
    source = """
        import os, torch, torch.distributed as dist
        from torch import nn

        model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.ReLU(inplace=True))
        nn.init.ones_(model[0].weight)
        model(torch.ones(1, 4))  # before the fork, so it counts once
        child = os.fork()
        rank = int(child == 0)
        dist.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        parallel = nn.parallel.DistributedDataParallel(model)
        for _ in range(3):
            parallel(torch.full((1, 4), rank + 1.0)).sum().backward()
        assert model[0].weight.grad.unique().tolist() == [4.5]
        dist.barrier()
        if not child:
            os._exit(0)  # torch aborts if Python finalizes while a thread of gloo still frees its last work
        assert os.waitpid(child, 0)[1] == 0
    """
    report = sandbox.run(source, env={"GLOO_SOCKET_IFNAME": "lo"})
    linear = [row for row in report["modules"] if row["path"] == "module.0"]
    assert (sum(row["calls"] for row in linear), sum(row["flops"] for row in linear)) == (6, 6 * 32)
    assert all(row["backward_ns"] > 0 and row["parameters"] == 16 for row in linear)
    assert [row["calls"] for row in report["modules"] if row["path"] == "0"] == [1]

"""Two real gloo ranks, in one run for all tests: importing torch is what takes the time."""

import json
import os
import subprocess
import sys

import pytest
from programs import calls, path_of

PROGRAM = '''
import json, os, sys, time
import proflens, torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

rank, found = int(sys.argv[1]), {}
torch.set_num_threads(1)

def has_kernel():
    return torch._C._dispatch_has_kernel_for_dispatch_key("c10d::allreduce_", "BackendSelect")

def floats(count):
    return torch.full([count], rank + 1.0)

def hold_back(case):
    """Rank 1 goes on only after rank 0 has come here too, and has then been blocked for a while."""
    if rank == 0:
        return os.path.lexists(case) or os.symlink(f"/proc/{os.getpid()}/stat", case)
    while not os.path.exists(case) or open(case).read().rpartition(")")[2].split()[0] != "S":
        time.sleep(0.005)
    time.sleep(0.25)

def recorded(case):
    with proflens.record(sys.argv[3]) as run:
        result = case()
    (process,) = run.profile._tables.processes
    found[case.__name__] = run.profile.to_dict() | {"result": result, "waiting_ns": process.waiting_ns}

def train():
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(10, 20))
    torch.manual_seed(rank)
    for _ in range(3):
        model(torch.randn(4, 10)).square().sum().backward()
    return model.module.weight.grad.tolist()

recorded(has_kernel)
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
found["plain"] = train()
recorded(train)

@recorded
def every_kind():
    values = floats(1000)
    dist.all_reduce(values)
    with torch.inference_mode():
        dist.all_reduce(torch.ones(5, dtype=torch.int64), async_op=True).wait()
    dist.broadcast(floats(3), 0)
    dist.reduce(floats(4), 0)
    dist.all_gather([floats(5), floats(5)], floats(5))
    dist.all_gather_into_tensor(floats(12), floats(6))
    dist.gather(floats(7), [floats(7), floats(7)] if rank == 0 else None)
    dist.scatter(floats(8), [floats(8), floats(8)] if rank == 0 else None)
    dist.reduce_scatter(floats(9), [floats(9), floats(9)])
    dist.all_to_all_single(floats(10), floats(10))
    dist.send(floats(11), 1) if rank == 0 else dist.recv(floats(11))
    dist.barrier()
    dist.monitored_barrier()
    return values.sum().item()

@recorded
def late_sender():
    hold_back("late_sender")
    (dist.isend(floats(2), 0) if rank else dist.irecv(floats(2), 1)).wait()

@recorded
def sparse():
    dist.all_reduce(torch.sparse_coo_tensor([[1, 2]], [1.0, 1.0], [1_000_000], check_invariants=True))

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(10, 20))

@recorded
def straggler():
    loss = model(torch.ones(10)).sum()
    hold_back("straggler")
    loss.backward()

@recorded
def overlapped():
    rank and hold_back("overlapped")
    work = dist.all_reduce(floats(1), async_op=True)
    while not work.is_completed():
        rank or hold_back("overlapped")
        time.sleep(0.01)
    work.wait()

@recorded
def refused():
    try:
        dist.all_gather([floats(1), floats(1)], floats(2))
    except Exception as error:
        return type(error).__name__, str(error).splitlines()[0]

@torch.compile(backend="aot_eager", fullgraph=True)
def whole(values):
    dist.all_reduce(values)
    return functional.all_reduce(values * 2, "sum", dist.group.WORLD) + 1

def eager(values):
    dist.all_reduce(values)

@torch.compile(backend="eager")
def broken(values):
    torch.compiler.disable(eager, recursive=False)(values + 1)
    dist.barrier()
    return values * 3

@recorded
def compiled():
    results = [function(floats(2)).tolist() for function in (whole, whole, broken)]
    traced = [code.co_filename for code in torch._dynamo.convert_frame.input_codes.seen for code in [code()]]
    return results, [path for path in traced if path.startswith(proflens.__path__[0])]

json.dump(found, open(f"{rank}.json", "w"))
dist.destroy_process_group()
'''


@pytest.fixture(scope="module", params=["time", "samples"])
def ranks(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("gloo")
    (folder / "program.py").write_text(PROGRAM)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    running = [
        subprocess.Popen(
            [sys.executable, "program.py", rank, folder / "store", request.param], cwd=folder, env=environment
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(200) for process in running] == [0, 0]
    finally:
        for process in running:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in "01"]


def sizes(report):
    return {row["name"]: (row["count"], row["bytes"]) for row in report["communication"]}


def time_of(report, name):
    return next(row["time_ns"] for row in report["communication"] if row["name"] == name)


def test_nothing_is_registered_before_there_is_a_group(ranks):
    assert ranks[0]["has_kernel"]["result"] is False
    assert ranks[0]["has_kernel"]["waiting_ns"] is None


def test_counts_and_bytes_of_every_collective(ranks):
    for rank, found in enumerate(ranks):
        report = found["every_kind"]
        assert (report["result"], report["notices"]) == (3000, [])
        assert sizes(report) == {
            "all_reduce": (2, 4040),
            "broadcast": (1, 12),
            "reduce": (1, 16),
            "all_gather": (2, 44),
            "gather": (1, 28),
            "scatter": (1, [64, 32][rank]),
            "reduce_scatter": (1, 72),
            "all_to_all": (1, 40),
            ["send", "recv"][rank]: (1, 44),
            "barrier": (1, None),
            "monitored_barrier": (1, None),
        }
        assert {(row["backend"], row["rank"]) for row in report["communication"]} == {("gloo", rank)}
        assert [row["name"] for row in report["communication"] if not row["time_ns"]] == []
        assert sizes(found["sparse"]) == {"all_reduce": (1, 2 * 8 + 2 * 4)}


def test_a_receive_takes_as_long_as_its_wait(ranks):
    report = ranks[0]["late_sender"]
    waited = sum(row["time_ns"] for row in calls(report, "c10d::Work::wait"))
    assert time_of(report, "recv") > 0.1e9
    assert waited == pytest.approx(report["waiting_ns"], rel=0.01)  # not counted twice


def test_ddp_has_the_same_gradients_and_its_buckets_are_seen(ranks):
    for found in ranks:
        report = found["train"]
        assert report["result"] == found["plain"]
        assert sizes(report)["all_reduce"] == (3, 3 * 220 * 4)
        (node,) = calls(report, "gloo:all_reduce")
        assert "backward" in path_of(report, node)[-3]
        assert ".backward()" in PROGRAM.splitlines()[node["line"] - 1]


def test_the_rank_that_is_on_time_waits_in_backward(ranks):
    report = ranks[0]["straggler"]
    (blocked,) = calls(report, "c10d::Reducer::finalize_backward")
    assert min(time_of(report, "all_reduce"), blocked["time_ns"]) > 0.2e9
    assert report["waiting_ns"] >= blocked["time_ns"]


def test_a_collective_that_runs_beside_the_program_is_not_waiting(ranks):
    report = ranks[0]["overlapped"]
    (loop,) = [row for row in report["lines"] if "sleep(0.01)" in row["source"]]
    assert time_of(report, "all_reduce") > 0.2e9
    assert report["waiting_ns"] <= report["processes"][0]["wall_ns"] - loop["time_ns"]


def test_an_error_reaches_the_program_as_it_was(ranks):
    kind, message = ranks[0]["refused"]["result"]
    assert kind in ("RuntimeError", "ValueError")
    assert "invalid tensor size" in message


def test_compiled_code_is_counted_when_it_runs_and_not_when_it_is_traced(ranks):
    for rank, found in enumerate(ranks):
        results, our_frames_compiled = found["compiled"]["result"]
        assert results == [[13, 13], [13, 13], [3 * (rank + 1)] * 2]
        assert our_frames_compiled == []
        assert sizes(found["compiled"]) == {"all_reduce": (5, 40), "barrier": (1, None)}

"""GPU memory against torch's own counters, on a real card."""

import json

import pytest
import torch
from programs import MIB, line

import proflens

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

TRAINING = """
    import json, torch
    model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024) for _ in range(4)]).cuda()
    for _ in range(3):
        loss = model(torch.ones(4096, 1024, device="cuda")).square().mean()
        loss.backward()
    print(json.dumps([torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()]))
"""


def test_a_temporary_is_seen_inside_its_line_on_the_last_device():
    device = f"cuda:{torch.cuda.device_count() - 1}"
    older = torch.ones(8 * MIB, dtype=torch.uint8, device=device)
    level = torch.cuda.memory_allocated(device)
    with proflens.record("gpu_memory") as run:
        torch.empty(64 * MIB, dtype=torch.uint8, device=older.device)
    seen = line(run.profile.to_dict(), "64 * MIB")["memory"][device]
    assert (seen["rise"], seen["net"], seen["peak"]) == (64 * MIB, 0, level + 64 * MIB)


def test_a_training_run_has_torchs_peak_and_leaves_its_counters_alone(sandbox):
    sandbox.write("tool.py", TRAINING)
    plain = json.loads(sandbox.python("tool.py").stdout)
    result = sandbox.proflens("run", "tool.py")
    report = sandbox.report("tool.proflens")
    assert json.loads(result.stdout) == plain
    assert report["memory"]["cuda:0"]["peak"] == plain[0]
    assert line(report, "loss.backward()")["memory"]["cuda:0"]["allocated"] >= 3 * 4 * 4 * MIB
    assert torch.cuda.get_device_name(0) in result.stderr


def test_an_allocator_without_events_is_polled(sandbox):
    report = sandbox.run(
        TRAINING, "--measure=exact", env={"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    )
    assert line(report, "Sequential")["memory"]["cuda:0"]["net"] >= 16 * MIB
    assert any("polled" in notice for notice in report["notices"])


def test_recording_never_synchronises():
    matrix = torch.ones(256, 256, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        with proflens.record("time", "gpu_memory") as run:
            matrix @ matrix
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert line(run.profile.to_dict(), "matrix @")["memory"]["cuda:0"]["allocated"] >= 256 * 256 * 4


def test_recording_does_not_start_cuda(sandbox):
    assert "cuda:0" not in sandbox.run("import torch\nassert not torch.cuda.is_initialized()")["memory"]

"""Modules and GPU time on a real card."""

import os

import pytest
import torch
from doctoring import verdict_of
from programs import MIB, calls, line
from small_models import Net, by_path
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import proflens

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.fixture
def matrix():
    x = torch.randn(8192, 8192, device="cuda")
    (x @ x)[0, 0].item()
    return x


def gpu_ns(work):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e6


def test_a_product_is_charged_to_its_line_and_not_to_the_later_item(matrix):
    with proflens.record("time", "gpu_time") as run:
        for _ in range(3):
            product = matrix @ matrix
            product[0, 0].item()
    report = run.profile.to_dict()
    launched, waited = (line(report, text)["gpu_time_ns"] for text in ("product =", ".item()"))
    assert launched >= 0.9 * (launched + waited)
    assert launched == pytest.approx(3 * gpu_ns(lambda: matrix @ matrix), rel=0.3)


def test_recording_never_waits_for_the_card(matrix):
    model = nn.Linear(8192, 8192).cuda()
    with proflens.record("all") as run:
        model(matrix).sum().backward()
        torch.cuda.synchronize()
        torch.cuda._sleep(4 * 10**9)  # cycles: some seconds
        (slept := torch.cuda.Event()).record()
        with proflens.Range("step"):
            model(matrix).sum().backward()
        assert not slept.query()
    assert calls(run.profile.to_dict(), "step")[0]["gpu_time_ns"] > 0


def test_profile_model_agrees_with_a_plain_step(matrix):
    model = nn.Sequential(nn.Linear(8192, 8192), nn.ReLU(inplace=True), nn.Linear(8192, 64)).cuda()
    state = torch.cuda.get_rng_state()
    rows = by_path(proflens.profile_model(model, matrix))
    with FlopCounterMode(display=False) as counter:
        model(matrix)
    assert rows[""]["gpu_time_ns"] == pytest.approx(gpu_ns(lambda: model(matrix).sum().backward()), rel=0.3)
    assert rows["0"]["gpu_time_ns"] > 5 * rows["2"]["gpu_time_ns"] > 0
    assert (rows[""]["flops"], rows[""]["device"]) == (counter.get_total_flops(), "cuda:0")
    assert rows["0"]["memory"]["cuda:0"]["net"] == pytest.approx(256 * MIB, rel=0.2)
    assert torch.equal(state, torch.cuda.get_rng_state())


@pytest.mark.parametrize("reentrant", [True, False])
def test_backward_on_autograds_thread_reaches_its_modules(reentrant):
    block = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64))
    model = Net(lambda m, x: checkpoint(m.block, x, use_reentrant=reentrant), block=block).cuda()
    x = torch.randn(8, 64, device="cuda", requires_grad=True)
    model(x).sum().backward()
    plain, x.grad = x.grad, None
    with proflens.record() as run:
        model(x).sum().backward()
    assert torch.equal(x.grad, plain) or os.environ.get("PROFLENS_TEST_SIMULATED_GPU")  # it computes nothing
    assert all(row["calls"] == 1 and row["backward_ns"] > 0 for row in by_path(run.profile).values())
    assert any("times are the host's" in notice for notice in run.profile.to_dict()["notices"])


def test_the_programs_own_profiler_still_sees_kernels(matrix):
    with proflens.record("gpu_time") as run, torch.profiler.profile() as theirs:
        (matrix @ matrix)[0, 0].item()
    assert any(event.device_type.name == "CUDA" for event in theirs.events())
    assert any("has priority" in notice for notice in run.profile.to_dict()["notices"])


@pytest.mark.parametrize("subject", ["GPU memory", "GPU time"])
def test_doctors_check_passes(subject):
    assert verdict_of(subject)[0] == "ok"

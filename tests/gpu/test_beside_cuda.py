"""A recording never breaks a program that uses a GPU, and never takes its own doings for the program's."""

import ctypes
import os
import threading
import time

import pytest
import torch
from programs import MIB, MS, calls, findings, line
from small_models import by_path
from torch import nn

import proflens

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
CYCLES = 200_000_000  # a tenth of a second or two


@pytest.fixture
def matrix():
    x = torch.randn(1024, 1024, device="cuda")
    (x @ x)[0, 0].item()
    return x


def notices(run):
    return " ".join(run.profile.to_dict()["notices"])


def in_thread(work):
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    thread.join()
    return results[0]


def test_loaders_and_other_forks_survive_gpu_time(sandbox):
    source = """
        import os, sys, torch, proflens
        model = torch.nn.Linear(4, 4).cuda()
        with proflens.record("gpu_time", "modules"):
            for epoch in range(2):
                for x in torch.utils.data.DataLoader(torch.ones(4, 4), num_workers=1):
                    model(x.cuda()).sum().backward()
            os.fork() or sys.exit(7)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert sandbox.python(sandbox.write("program.py", source)).stdout == "7\n"


@pytest.mark.parametrize("measures", [["samples"], ["exact"], ["samples", "gpu_time"]])
def test_waiting_for_the_device_is_a_state(matrix, measures):
    with proflens.record(*measures) as run:
        torch.cuda._sleep(CYCLES)
        matrix[0, 0].item()
        torch.cuda._sleep(CYCLES)
        matrix[:8].cpu()
        torch.cuda._sleep(CYCLES)
        torch.cuda.synchronize()
    for text in (".item()", ".cpu()", ".synchronize()"):
        row = line(run.profile.to_dict(), text)
        assert row["states"]["gpu"] > 0.8 * row["self_ns"] > 40 * MS


@pytest.mark.parametrize("measures", [["samples"], ["all"]])
def test_a_capture_survives_beside_a_thread_with_ranges(matrix, measures):
    model, graph = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU()).cuda(), torch.cuda.CUDAGraph()
    model(matrix)

    def load():
        for _ in range(200):
            with proflens.Range("load"):
                pass

    with proflens.record(*measures) as run, torch.no_grad():
        for _ in range(3):
            model(matrix)
        with torch.cuda.graph(graph):
            model(matrix)  # the fourth call, which is looked at closely
            in_thread(load)
        graph.replay()
    assert by_path(run.profile)[""]["calls"] == 4


def test_a_polled_allocator_is_left_alone_during_a_capture(sandbox):
    source = """
        import torch
        x, graph = torch.ones(1024, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x += 1
            x += 1
        kept = torch.ones(2**22, device="cuda")
    """
    env = {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}
    report = sandbox.run(source, "--measure", "exact", env=env)
    assert line(report, "kept =")["memory"]["cuda:0"]["net"] == 16 * MIB


def test_kinetos_buffers_are_not_the_programs_memory(matrix):
    with proflens.record("all") as run:
        for _ in range(20_000):
            matrix.neg_()
    report = run.profile.to_dict()
    assert line(report, "neg_()")["gpu_time_ns"] > 0
    assert line(report, "neg_()")["memory"]["cpu"]["net"] < MIB
    assert not findings(report, "growth")


def test_the_last_work_of_every_stream_and_card_counts(matrix):
    last = torch.cuda.device_count() - 1
    side = torch.cuda.Stream(last)
    with proflens.record("gpu_time") as run, torch.cuda.stream(side):
        torch.cuda._sleep(CYCLES)
    assert line(run.profile.to_dict(), "_sleep(")["gpu_time_ns"] > 50 * MS


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_other_profilers_work_on_any_thread_and_afterwards(matrix):
    def kernels():
        with torch.profiler.profile() as theirs:
            (matrix @ matrix)[0, 0].item()
        return sum(event.device_type.name == "CUDA" for event in theirs.events())

    with proflens.record("gpu_time"), torch.autograd.profiler_legacy.profile() as legacy:
        torch.ones(3)
    assert "aten::ones" in [event.name for event in legacy.function_events]
    with proflens.record("gpu_time") as run:
        (matrix @ matrix)[0, 1].item()
        assert not torch._C._autograd._profiler_enabled()
        assert in_thread(kernels)
    assert line(run.profile.to_dict(), "[0, 1]")["gpu_time_ns"] > 0
    assert kernels()


def test_cuda_may_start_and_the_recording_stop_on_other_threads(sandbox):
    source = """
        import threading, torch, proflens
        def in_thread(work):
            thread = threading.Thread(target=work)
            thread.start(), thread.join()
        run = proflens.record("gpu_time").start()
        in_thread(torch.cuda.init)
        torch.cuda._sleep(10**7)
        in_thread(run.stop)
        run.profile.save("out.proflens")
    """
    sandbox.python(sandbox.write("program.py", source))
    assert line(sandbox.report("out.proflens"), "_sleep(")["gpu_time_ns"] > MS


def test_nsight_keeps_its_kernels(matrix, monkeypatch):
    monkeypatch.setenv("CUDA_INJECTION64_PATH", "libToolsInjection64.so")
    with proflens.record("gpu_time") as run, proflens.Range("step"):
        torch.cuda._sleep(10**7)
    report = run.profile.to_dict()
    assert "Nsight" in notices(run) and line(report, "_sleep(")["gpu_time_ns"] is None
    assert calls(report, "step")[0]["gpu_time_ns"] > MS


@pytest.mark.parametrize("says_so", [True, False])  # torch 2.11 does not
def test_a_trace_that_filled_kinetos_buffers_is_not_taken_for_the_whole(matrix, monkeypatch, says_so):
    if not says_so:
        monkeypatch.delattr(torch.autograd, "_is_kineto_stopped", raising=False)
    with proflens.record("gpu_time") as run:
        matrix.neg_()
        if os.environ.get("PROFLENS_TEST_SIMULATED_GPU"):
            ctypes.CDLL(None).simulatedSpendBuffers(40)
        else:
            for _ in range(1_000_000):
                matrix[0, 0].neg_()
        time.sleep(0.05)
        matrix.abs_()
    is_whole = line(run.profile.to_dict(), "abs_()")["gpu_time_ns"] > 0
    assert is_whole or "only for the first part of the run" in notices(run)


@pytest.mark.parametrize("measure", ["samples", "exact"])
def test_ram_that_python_takes_on_autograds_thread_is_charged_to_backward(measure):
    kept = []
    leaf = torch.ones(4, device="cuda", requires_grad=True)
    doubled = leaf * 2
    doubled.register_hook(lambda _: kept.append((threading.get_ident(), bytes(8 * MIB))))
    with proflens.record(measure) as run:
        doubled.sum().backward()
    assert kept[0][0] != threading.get_ident()
    row = line(run.profile.to_dict(), ".backward()")
    assert row["memory"]["cpu"]["net"] == pytest.approx(8 * MIB, rel=0.2)

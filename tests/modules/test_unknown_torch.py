"""A torch whose private parts differ: `doctor` fails, and a recording says what it lacks."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from doctoring import expect_broken, verdict_of
from small_models import by_path
from torch import nn

import proflens
from proflens.cli.checks import pytorch
from proflens.recorder import _native
from proflens.recorder.probes import collectives


def renaming(owner, name):
    return lambda monkeypatch: monkeypatch.delattr(owner, name)


def replacing(owner, name, stand_in):
    return lambda monkeypatch: monkeypatch.setattr(owner, name, stand_in)


def unpatched(slots):
    status = _native.status
    return replacing(_native, "status", lambda: status() | {slots: 0})


def calling_natively(monkeypatch):
    monkeypatch.setattr(nn.Module, "_wrapped_call_impl", print)


def other_tensors(monkeypatch):
    monkeypatch.setattr(torch, "int16", torch.int32)


def no_operator_is_seen(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "copy_", lambda target, source: target)


def other_nodes(monkeypatch):
    monkeypatch.setattr(torch._C, "_FunctionBase", type("Node", (), {}))


def unknown_ranges(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(pytorch, "Range", lambda name: torch._dynamo.graph_break() or nullcontext())


def another_compiler_entry(monkeypatch):
    torch.compiler.reset()
    entry = torch._dynamo.convert_frame.CatchErrorsWrapper.__call__
    monkeypatch.setattr(entry, "__code__", entry.__code__.replace(co_qualname="Renamed.__call__"))


OPTIMIZERS, C10D = sys.modules["torch.optim.optimizer"], torch.distributed.distributed_c10d
NO_SLOTS = replacing(_native, "hook_wrappers", lambda family: 0)

CASES = [
    ("torch's tensors", unpatched("cpu_tensor_slots"), "cannot be patched"),
    ("tensor shapes", replacing(torch, "empty", lambda *_, **__: torch.zeros(2**22)), "has no shape"),
    ("tensor owners", renaming(torch._C, "_storage_address"), "in an unknown way"),
    ("tensor owners", replacing(torch._C, "_DisableTorchDispatch", object), "in an unknown way"),
    ("module calls", calling_natively, "not measured with this torch"),
    ("backward", other_nodes, "has no hook for it"),
    ("FLOPs", other_tensors, "a tensor's shape cannot be found"),
    ("operators", no_operator_is_seen, "an operator passed unseen"),
    (
        "training steps",
        renaming(OPTIMIZERS, "register_optimizer_step_pre_hook"),
        "Steps and the memory split",
    ),
    ("torch.compile", unknown_ranges, "breaks the graph"),
    ("torch.distributed", replacing(collectives, "_size_of", None), "were not recorded"),
    ("compile time", another_compiler_entry, "not told from running"),
    ("DDP", NO_SLOTS, "waits in an unknown way"),
    ("DDP", replacing(nn.parallel, "DistributedDataParallel", lambda model: model), "gradients is not seen"),
    ("--wrap openmp", replacing(torch, "ones", lambda size: None), "was not seen"),
]


@pytest.mark.parametrize(("subject", "sabotage", "words"), CASES)
def test_a_check_passes_and_can_fail(monkeypatch, subject, sabotage, words):
    assert verdict_of(subject)[0] == "ok"
    sabotage(monkeypatch)
    expect_broken(subject, words)


def test_libraries_that_cannot_be_patched(monkeypatch):
    mpi = SimpleNamespace(rc=SimpleNamespace())
    for name in ("mpi4py", "mpi4py.MPI"):
        monkeypatch.setitem(sys.modules, name, mpi)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    NO_SLOTS(monkeypatch)
    expect_broken("--wrap mpi", "linked statically")
    expect_broken("--wrap nccl", "linked statically")
    monkeypatch.setattr(_native, "hook_wrappers", lambda family: 1)
    monkeypatch.setattr(_native, "mpi_is_unknown", lambda: True)
    expect_broken("--wrap mpi", "ABI is not known")


@pytest.mark.skipif(torch.cuda.is_available(), reason="tests/gpu has the checks for a real card")
def test_a_card_on_which_nothing_is_seen(monkeypatch):
    empty, train = torch.empty, pytorch.train
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "empty", lambda *size, device=None, **options: empty(*size, **options))
    expect_broken("GPU memory", "but 0 were seen")
    monkeypatch.setattr("proflens.cli.checks.gpu.train", lambda *arguments, device: train(*arguments))
    expect_broken("GPU time", "modules have no GPU time")


def notices_of(*measures):
    with proflens.record(*measures) as run:
        torch.ones(1)
    return " ".join(run.profile.to_dict()["notices"])


@pytest.mark.parametrize(
    ("sabotage", "measure", "words"),
    [
        (unpatched("cpu_tensor_slots"), "memory", "only where they come from malloc"),
        (unpatched("tensor_shape_slots"), "memory", "have no shape"),
        (renaming(C10D, "_update_default_pg"), "calls", "ranks and collectives are not seen"),
        (calling_natively, "modules", "not measured with this torch"),
    ],
)
def test_a_recording_names_a_missing_hook(monkeypatch, sabotage, measure, words):
    assert notices_of(measure) == ""
    sabotage(monkeypatch)
    assert words in notices_of(measure)


def test_a_recording_names_what_it_lacks_of_collectives(monkeypatch):
    monkeypatch.setattr(C10D._World, "default_pg", SimpleNamespace(rank=int, size=lambda: 1))
    NO_SLOTS(monkeypatch)
    notices = notices_of("calls")
    assert "gloo's collectives have no time" in notices and "Waiting for other ranks is not seen" in notices


@pytest.mark.parametrize(
    ("sabotage", "key", "words"),
    [
        (other_tensors, "flops", "Operators and FLOPs are not measured"),
        (no_operator_is_seen, "flops", "passed unseen"),
        (other_nodes, "backward_ns", "Backward time is not measured"),
    ],
)
def test_a_cost_that_cannot_be_measured_is_absent_and_the_program_runs_on(monkeypatch, sabotage, key, words):
    model, x = nn.Linear(2, 2, bias=False), torch.ones(3, 2)
    expected = model(x)
    sabotage(monkeypatch)
    with proflens.record("modules") as run:
        output = model(x)
        output.sum().backward()
    row = by_path(run.profile)[""]
    assert torch.equal(output, expected)
    assert (row["calls"], row[key]) == (1, None)
    assert words in run.profile.to_dict()["notices"][0]


def test_steps_are_absent_where_their_backward_phase_would_read_zero(monkeypatch):
    other_nodes(monkeypatch)
    model = nn.Linear(2, 2)
    with proflens.record("modules") as run:
        for batch in torch.utils.data.DataLoader(torch.ones(5, 2)):
            model(batch).sum().backward()
    report = run.profile.to_dict()
    assert report["steps"] is None
    assert report["notices"][1].startswith("Steps and the memory split are not measured")

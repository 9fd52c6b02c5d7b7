"""Operators in our own recordings, held to torch's profiler and to its FLOP counter."""

import os
import threading
from collections import Counter

import pytest
import torch
from programs import MS, line
from small_models import Costly, Net, by_path, leaf, times
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import proflens


def operators(profile):
    return {row["name"]: row for row in profile.to_dict()["operators"]}


def small_model():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.LayerNorm(8), nn.Linear(8, 2))


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(3, 4)).sum().backward()
        optimizer.step()


def torchs_counts(profiler):
    return {event.key: event.count for event in profiler.key_averages() if event.key.startswith("aten::")}


def our_counts(profile):
    return {name: row["count"] for name, row in operators(profile).items() if name.startswith("aten::")}


def test_counts_are_torchs_own_and_neither_profiler_disturbs_the_other():
    model = small_model()
    train(model, 1)
    with torch.profiler.profile() as alone:
        train(model, 3)
    with torch.profiler.profile() as outside, proflens.record() as inner:
        train(model, 3)
    with proflens.record() as outer, torch.profiler.profile(record_shapes=True) as inside:
        train(model, 3)
    assert our_counts(inner.profile) == our_counts(outer.profile) == torchs_counts(alone)
    assert torchs_counts(inside) == torchs_counts(alone)
    assert torchs_counts(outside)["aten::copy_"] == torchs_counts(alone)["aten::copy_"]  # without the trial


@pytest.mark.parametrize("measure", ["samples", "exact"])
def test_an_operator_has_its_line_module_shapes_and_bytes_forward_and_backward(measure):
    model, x = nn.Sequential(nn.Identity(), nn.Linear(64, 32, bias=False)), leaf(8, 64)
    with proflens.record(measure) as run:
        output = model(x)
        output.sum().backward()
    report = run.profile.to_dict()
    product, number = operators(run.profile)["aten::mm"], line(report, "output = model(x)")["line"]
    assert (product["count"], product["timed_count"], product["bytes"]) == (
        3,
        3,
        4 * (3 * 8 * 32 + 32 * 64 + 8 * 64),  # twice, it copies the expanded gradient
    )
    assert (product["file"], product["line"], product["module"]) == (__file__, number, "1")
    places = [row for row in report["operator_places"] if row["name"] == "aten::mm"]
    assert sorted((r["backward"], r["count"], r["line"], r["module"]) for r in places) == [
        (False, 1, number, "1"),
        (True, 2, number, "1"),
    ]
    shapes = [row["input_shapes"] for row in report["operator_shapes"] if row["name"] == "aten::mm"]
    assert sorted(shapes) == [[[8, 32], [32, 64]], [[8, 64], [64, 32]], [[32, 8], [8, 64]]]


@pytest.fixture
def spend(advance):
    """Two operators that take as long as they are told to. The second calls the first."""
    library = torch.library.Library("costs", "DEF")
    for name in ("inner", "outer"):
        library.define(f"{name}(Tensor x, int ns) -> ()")
    library.impl("inner", lambda x, ns: advance(ns), "CPU")
    library.impl("outer", lambda x, ns: (advance(ns), torch.ops.costs.inner(x, 2 * ns))[1], "CPU")
    yield torch.ops.costs
    library._destroy()


def test_self_time_leaves_out_callees(spend):
    x = torch.ones(1)
    with proflens.record() as run:
        spend.outer(x, 10)
        spend.inner(x, 5)
    rows = operators(run.profile)
    figures = [
        [rows[f"costs::{name}"][key] for key in ("count", "time_ns", "self_ns")]
        for name in ("outer", "inner")
    ]
    assert figures == [[1, 30, 10], [2, 25, 25]]


def test_an_operator_s_module_is_one_of_its_line(spend):
    class Spread(nn.Module):
        def forward(self, x):
            spend.inner(x, 2 * MS)
            return x

    class Single(nn.Module):
        def forward(self, x):
            spend.inner(x, 3 * MS)
            return x

    with proflens.record() as run:
        nn.Sequential(Spread(), Spread(), Single())(torch.ones(1))
    found = operators(run.profile)["costs::inner"]
    assert found["line"] == Spread.forward.__code__.co_firstlineno + 1
    assert found["module"] in ("0", "1")


def test_without_modules_a_share_of_the_calls_is_timed_and_stands_for_the_rest(spend):
    x = torch.ones(1)
    with proflens.record() as run:
        spend.inner(x, 50 * MS)  # a warm-up, which must count once
        for _ in range(40_000):
            spend.inner(x, 5000)
    row = operators(run.profile)["costs::inner"]
    assert (row["count"], row["self_ns"]) == (40_001, pytest.approx(250 * MS, rel=0.01))
    assert 3200 < row["timed_count"] < 4800  # the first credit, and a hundredth of the time
    assert f"times estimated from {row['timed_count']:,} of 40,001 calls" in " ".join(
        str(run.profile).split()
    )


def test_slow_calls_after_a_spell_of_quick_ones_are_timed_themselves(spend):
    x = torch.ones(1)
    with proflens.record() as run:
        for ns in [1000] * 20_000 + [10 * MS] * 1000:
            spend.inner(x, ns)
    assert operators(run.profile)["costs::inner"]["self_ns"] == pytest.approx(10_020 * MS, rel=0.04)


@pytest.mark.parametrize("measure", ["samples", "operators"])
def test_of_quick_steps_a_share_is_timed_and_all_are_counted(advance, measure):
    model, steps = nn.Sequential(Costly(10_000, 20_000), nn.Linear(4, 4), Costly(30_000, 40_000)), 1500
    with proflens.record(measure) as run:
        for _ in range(steps):
            model(leaf()).sum().backward()
    report, product = run.profile.to_dict(), operators(run.profile)["aten::addmm"]
    assert times(report)["0"] == (10_000 * steps, 20_000 * steps)
    assert times(report)["2"] == (30_000 * steps, 40_000 * steps)
    assert (by_path(report)["1"]["calls"], by_path(report)["1"]["flops"]) == (steps, 64 * steps)
    assert (product["count"], operators(run.profile)["aten::mm"]["count"]) == (steps, 2 * steps)
    by_module = Counter()
    for row in report["operator_places"]:
        by_module[row["module"]] += row["count"] * (row["name"] == "aten::mm")
    assert by_module["1"] == 2 * steps
    (passes,) = report["outside_modules"]
    is_exact = measure == "operators"
    assert (passes["passes"], passes["timed_passes"] == 2 * steps) == (2 * steps, is_exact)
    assert (product["timed_count"] == steps) == is_exact


def test_forward_times_are_measured_in_every_pass_so_a_rare_stall_stays_with_its_module(advance):
    def forward(self, x, late):
        return self.late(self.usual(self.steady(x))) if late else self.usual(self.steady(x))

    model = Net(forward, steady=Costly(500), usual=Costly(), late=Costly(7000))
    with proflens.record() as run, torch.no_grad():
        for call in range(8000):
            model.usual.costs = (9000 if call % 1000 == 999 else 500, 0)
            model(leaf(), call == 7990)
    report = run.profile.to_dict()
    assert report["outside_modules"][0]["timed_passes"] < 6000
    forward_ns = [times(report)[path][0] for path in ("steady", "usual", "late")]
    assert forward_ns == [8000 * 500, 7992 * 500 + 8 * 9000, 7000]


def test_threads_and_nested_recordings_each_count_their_part():
    x = torch.ones(2)

    def work():
        for _ in range(3000):
            x.cos()

    with proflens.record() as outer:
        work()
        with proflens.record() as inner:
            threads = [threading.Thread(target=work) for _ in range(4)]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
    assert [our_counts(run.profile) for run in (inner, outer)] == [
        {"aten::cos": 12_000},
        {"aten::cos": 15_000},
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_is_forked_inside_an_operator_runs_on():
    library, x = torch.library.Library("forks", "DEF"), torch.ones(2)
    library.define("fork(Tensor x) -> int")
    library.impl("fork", lambda x: os.fork(), "CPU")
    try:
        with proflens.record() as run:
            if not (child := torch.ops.forks.fork(x)):
                os._exit(int(x.sum()))
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    finally:
        library._destroy()
    assert operators(run.profile)["forks::fork"]["count"] == 1


def test_an_operator_that_raises_counts_and_has_no_flops():
    model = Net(lambda _, x: x @ x)
    with proflens.record() as run:
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            model(torch.ones(2, 3))
        model(torch.ones(2, 2))
    assert (operators(run.profile)["aten::mm"]["count"], by_path(run.profile)[""]["flops"]) == (2, 16)


def test_what_a_compiler_runs_is_no_operator_of_the_program_and_has_no_flops():
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x @ x, backend="aot_eager")
    with proflens.record() as run:
        Net(lambda _, x: compiled(x))(torch.ones(2, 2))
    assert (operators(run.profile)["aten::mm"]["count"], by_path(run.profile)[""]["flops"]) == (1, 16)


def attend(self, token, cache):
    cache.append(self.key(token))
    keys = torch.cat(cache, 1)
    return (token @ keys.mT) @ keys


def generate(model):
    cache = []
    for step in range(200):
        model(torch.ones(1, 64 if step == 0 else 1, 8), cache)


def each_size(*shape):
    return lambda model: [model(torch.ones(size, *shape)) for size in range(1, 21)]


@pytest.mark.parametrize(
    ("build", "run"),
    [
        (lambda: Net(attend, key=nn.Linear(8, 8)), generate),
        (lambda: nn.Conv1d(4, 6, 3, stride=2, groups=2), each_size(4, 9)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, stride=2), each_size(4, 5, 5)),
        (lambda: nn.Conv3d(2, 3, 2, padding=1), each_size(2, 3, 3, 3)),
        (lambda: Net(lambda _, x: torch.vmap(torch.mm)(x, x)), each_size(3, 3)),
        (lambda: Net(lambda _, x: torch.ops.aten.baddbmm(x, x, x)), each_size(3, 3)),
    ],
)
def test_flops_follow_the_shapes_of_each_call(build, run):
    model = build()
    with torch.no_grad():
        with FlopCounterMode(display=False) as counter:
            run(model)
        with proflens.record() as recording:
            run(model)
    assert by_path(recording.profile)[""]["flops"] == counter.get_total_flops() > 0
    assert recording.profile.to_dict()["notices"] == []


@pytest.mark.filterwarnings("ignore")  # torch deprecates its quantized layers
def test_a_quantized_linear_layer_has_the_flops_of_its_original():
    model = torch.ao.nn.quantized.dynamic.Linear(4, 6)
    with proflens.record("modules") as run:
        each_size(4)(model)
    assert by_path(run.profile)[""]["flops"] == 2 * 4 * 6 * sum(range(21))

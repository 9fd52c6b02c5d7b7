"""Who is charged with what, exactly, on a clock that only the models move."""

import dataclasses
import threading

import pytest
import torch
from programs import MIB, line
from small_models import Costly, Net, by_path, leaf, spend, times
from torch import nn
from torch.utils.checkpoint import checkpoint

import proflens

pytestmark = pytest.mark.usefixtures("advance")


def train(model, *measures, steps=1):
    with proflens.record(*measures or ["modules"]) as run:
        for _ in range(steps):
            model(leaf()).sum().backward()
    assert run.profile.to_dict()["notices"] == []
    return run.profile


def test_totals_self_times_and_the_remainder():
    model = Net(lambda m, x: m.b(spend(m.a(x), 100, 200)), a=Costly(1, 2), b=nn.Sequential(Costly(10, 20)))
    with proflens.record("modules") as run:
        for _ in range(3):
            spend(model(leaf()), 1000, 2000).sum().backward()
    assert times(run.profile) == {"": (333, 666), "a": (3, 6), "b": (30, 60), "b.0": (30, 60)}
    root = by_path(run.profile)[""]
    assert (root["calls"], root["forward_self_ns"], root["backward_self_ns"]) == (3, 300, 600)
    (outside,) = run.profile.to_dict()["outside_modules"]
    assert (outside["backward_ns"], outside["backward_passes"]) == (6000, 3)


def test_backward_time_goes_to_the_line_that_made_the_operation():
    def forward(_, x):
        first = spend(x, 0, 5)
        second = spend(first, 0, 70)
        return first + second

    with proflens.record() as run:
        output = Net(forward)(leaf())
        loss = spend(output, 0, 900).sum()
        loss.backward()
    report = run.profile.to_dict()
    charged = [line(report, text)["backward_ns"] for text in ("first =", "second =", "loss =", "loss.back")]
    assert charged == [5, 70, 900, 0]


def test_a_shared_module_is_charged_under_each_caller():
    shared, tied = Costly(1, 10), nn.Linear(4, 4)
    once, twice = nn.Sequential(shared, tied), Net(lambda m, x: m.f(m.f(m.lin(x))), f=shared, lin=tied)
    model = Net(
        lambda m, x: m.parts[1][0](m.parts[0](x)), parts=nn.ModuleList([once, nn.ModuleList([twice])])
    )
    rows = by_path(train(model))
    assert [(rows[p]["calls"], rows[p]["backward_ns"]) for p in ("parts.0.0", "parts.1.0.f")] == [
        (1, 10),
        (2, 20),
    ]
    assert (rows["parts"]["calls"], rows["parts"]["backward_ns"], rows["parts.1"]["backward_ns"]) == (
        0,
        30,
        20,
    )
    assert rows[""]["parameters"] == sum(p.numel() for p in model.parameters()) == 20


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_is_backward_time_and_no_call(reentrant):
    block = nn.Sequential(Costly(1, 100), Costly(10, 1000), nn.Tanh())
    model = Net(
        lambda m, x: m.last(checkpoint(m.block, x, use_reentrant=reentrant)), block=block, last=Costly(0, 7)
    )
    rows = by_path(train(model))
    assert {p: (r["calls"], r["forward_ns"], r["backward_ns"]) for p, r in rows.items()} == {
        "": (1, 11, 1118),
        "block": (1, 11, 1111),
        "block.0": (1, 1, 101),
        "block.1": (1, 10, 1010),
        "block.2": (1, 0, 0),
        "last": (1, 0, 7),
    }


def test_a_partial_gradient_charges_only_what_ran():
    def forward(m, x, y):
        return m.a(x) + m.b(x, y)

    both = Net(lambda _, x, y: spend(x, 0, 30) + 0 * spend(y, 0, 500))
    model, x = Net(lambda m, x, y: forward(m, x, y), a=Costly(0, 1), b=both), leaf()
    with proflens.record("modules") as run:
        torch.autograd.grad(model(x, leaf()).sum(), x)
    assert times(run.profile) == {"": (0, 31), "a": (0, 1), "b": (0, 30)}


def test_a_double_backward_is_charged_to_the_same_module():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient * spend(ctx.saved_tensors[0], 3, 40)

    model, x = nn.Sequential(Net(lambda _, x: Twice.apply(x)), Costly(0, 500)), leaf()
    with proflens.record("modules") as run:
        (gradient,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        gradient.sum().backward()
    assert times(run.profile) == {"": (0, 543), "0": (0, 43), "1": (0, 500)}


def test_a_retained_graph_is_charged_once_for_each_pass():
    with proflens.record("modules") as run:
        loss = nn.Sequential(Costly(0, 5), Costly(0, 70))(leaf()).sum()
        loss.backward(retain_graph=True)
        loss.backward()
    assert times(run.profile) == {"": (0, 150), "0": (0, 10), "1": (0, 140)}


def test_operations_of_several_threads_are_told_apart():
    """Each thread numbers its operations from zero."""
    towers = nn.ModuleList(nn.Sequential(Costly(1, 10**n), nn.Tanh(), Costly(1, 2 * 10**n)) for n in range(3))
    outputs = []
    with proflens.record("modules") as run:
        for tower in towers:
            thread = threading.Thread(target=lambda tower=tower: outputs.append(tower(leaf())))
            thread.start()
            thread.join()
        torch.stack(outputs).sum().backward()
    found = times(run.profile)
    assert [found[path] for path in ("0.0", "0.2", "1", "2.0", "")] == [
        (1, 1),
        (1, 2),
        (2, 30),
        (1, 100),
        (6, 333),
    ]


def test_a_model_that_is_never_called_itself_is_still_found():
    model = Net(lambda m, x: m.head(m.body(x)), body=Costly(1, 2), head=Costly(10, 20))
    with proflens.record("modules") as run:
        model.forward(leaf()).sum().backward()
    assert times(run.profile) == {"": (11, 22), "body": (1, 2), "head": (10, 20)}
    assert by_path(run.profile)[""]["calls"] == 0


def test_modules_made_for_each_call_share_a_row():
    model = Net(lambda m, x: Costly(1, 2)(x))
    with proflens.record("modules") as run:
        for _ in range(50):
            nn.MSELoss()(model(leaf()), leaf()).backward()
    rows = [(r["model"], r["path"], r["calls"], r["backward_ns"]) for r in run.profile.to_dict()["modules"]]
    assert sorted(rows) == [("MSELoss", "", 50, 0), ("Net", "", 50, 100), ("Net", "<Costly>", 50, 100)]


def test_two_models_of_one_class_stay_apart():
    first, second = Costly(1, 2), Costly(10, 20)
    with proflens.record("modules") as run:
        second(first(leaf())).sum().backward()
    rows = run.profile.to_dict()["modules"]
    assert [(row["model"], row["backward_ns"]) for row in rows] == [("Costly", 2), ("Costly (2)", 20)]


def test_recursion_counts_once():
    model = Net(lambda m, x, depth=3: m(m.step(x), depth - 1) if depth else x, step=Costly(1, 2))
    profile = train(model)
    assert times(profile) == {"": (3, 6), "step": (3, 6)}
    assert by_path(profile)[""]["calls"] == 4


def test_an_explicit_call_of_the_special_method_counts_once():
    rows = by_path(train(Net(lambda m, x: m.inner.__call__(x), inner=Costly(1, 2))))
    assert (rows["inner"]["calls"], rows["inner"]["backward_ns"]) == (1, 2)


def test_a_child_that_is_replaced_keeps_its_path():
    model = nn.Sequential(Costly(1, 0))
    with proflens.record("modules") as run:
        model(leaf())
        model[0] = Costly(10, 0)
        model.append(Costly(100, 0))
        model(leaf())
    assert times(run.profile) == {"": (111, None), "0": (11, None), "1": (100, None)}


def test_nested_recordings_each_see_their_part():
    model = nn.Sequential(nn.Linear(4, 4), Costly(1, 2))
    with proflens.record("modules") as outer:
        inner = train(model)
        model(leaf()).sum().backward()
    assert (times(inner)["1"], times(outer.profile)["1"]) == ((1, 2), (2, 4))
    assert (by_path(inner)[""]["flops"], by_path(outer.profile)[""]["flops"]) == (64, 128)


def test_shapes_are_found_in_keywords_dicts_and_dataclasses():
    @dataclasses.dataclass
    class Output:
        logits: torch.Tensor
        extra: dict

    model = Net(lambda _, x, *, mask: Output(x.t(), {"sum": [mask.sum()]}))
    with proflens.record("modules") as run, torch.no_grad():
        model(leaf(), mask=torch.ones(3))
    root = by_path(run.profile)[""]
    assert (root["input_shapes"], root["output_shapes"]) == ([[2, 4], [3]], [[4, 2], []])
    assert root["backward_ns"] is root["saved_bytes"] is None


def test_input_shapes_are_those_before_a_module_changes_its_input():
    def head(_, levels):
        levels[0] = levels[0].t()
        return levels.pop().unsqueeze_(0)

    with proflens.record("modules") as run:
        Net(head)([torch.ones(2, 4), torch.ones(3)])
    root = by_path(run.profile)[""]
    assert (root["input_shapes"], root["output_shapes"]) == ([[2, 4], [3]], [[1, 3]])


def test_memory_includes_temporaries_and_what_is_saved():
    def wasteful(_, x):
        torch.empty(8 * MIB, dtype=torch.uint8)
        return x.exp()  # saves its output

    model = nn.Sequential(Net(wasteful), nn.Linear(1024, 1024, bias=False), nn.Identity())
    x = leaf(256, 1024)  # 1 MiB
    model(x).sum().backward()
    model.zero_grad()
    with proflens.record("modules", "memory") as run:
        model(x).sum().backward()
    rows = by_path(run.profile)

    def mebibytes(path, field="memory"):
        return [round(rows[path][field]["cpu"][name] / MIB) for name in ("allocated", "net", "rise")]

    assert (mebibytes("0"), mebibytes("1"), mebibytes("2")) == ([9, 1, 8], [1, 1, 1], [0, 0, 0])
    assert mebibytes("") == [10, 2, 8]
    assert mebibytes("1", "backward_memory")[0] >= 5  # the gradients of the weight and the input
    # The Linear saves the same tensor, and its weight.
    assert [rows[path]["saved_bytes"] for path in ("", "0", "1")] == [MIB, MIB, 0]


@pytest.mark.filterwarnings("ignore")  # torch deprecates its quantized layers
@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.ao.nn.quantized.dynamic.GRU(4, 4),
        lambda: nn.LSTM(4, 4),
    ],
)
def test_a_layer_whose_kernel_has_no_formula_has_no_flops_and_a_notice(build):
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), layer := build())
    with proflens.record("modules") as run, torch.no_grad():
        model(torch.ones(1, 2, 4))
    rows = by_path(run.profile)
    assert [rows[path]["flops"] for path in ("", "0", "1", "2")] == [None, 64, 0, None]
    (notice,) = run.profile.to_dict()["notices"]
    assert notice.startswith(f"{type(layer).__name__} and the modules around it have no FLOPs")

"""Range on objects: PyTorch's, MONAI's and plain ones."""

import copy
import dataclasses
import gc
import inspect
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

import proflens
from proflens import ProflensError, Range
from proflens.integrations.transforms import Mark, RandMark, RangePop, RangePush

COPIERS = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


class Scale:
    def __init__(self, by=2):
        self.by = by

    def __call__(self, x):
        return x * self.by

    def undo(self, x):
        return x / self.by


class Slotted:
    __slots__ = ("by",)
    __init__, __call__ = Scale.__init__, Scale.__call__


class OwnCopies(Scale):
    def __reduce__(self):
        return type(self), (self.by,)

    def __deepcopy__(self, memo):
        return OwnCopies(self.by)

    def __copy__(self):
        return OwnCopies(self.by)


@dataclasses.dataclass
class Compared:
    by: int = 2
    __call__ = Scale.__call__


@pytest.mark.parametrize("kind", [Scale, Slotted, OwnCopies, Compared])
@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_is_annotated_and_runs_on_its_own_state(recorded, kind, copier):
    original = kind()
    assert Range("scale")(original) is original
    copied = copier(original)
    copied.by = 5
    with recorded() as counts:
        assert (original(1), copied(1), kind()(1)) == (2, 5, 2)
    assert counts == {"scale": 2}
    assert isinstance(copied, kind) and type(copied).__name__ == kind.__name__


def test_annotating_twice_gives_one_range_and_leaves_other_instances(recorded):
    step = Range("second")(Range("first")(Scale()))
    Range("undo", methods="undo")(step)
    with recorded() as counts:
        step(1), step.undo(1), Scale()(1)
    assert counts == {"second": 1, "undo": 1}


def test_automatic_names_and_method_names(recorded, request):
    name = f"Numbered_{request.node.callspec.id}"  # the numbers of a name last as long as the process
    Numbered = type(name, (Scale,), {})
    unnamed = Range()
    first, second = unnamed(Numbered()), unnamed(unnamed(Numbered()))
    both = Range("both", ("__call__", "undo"))(Scale())
    suffixed = Range("one", "undo", append_method_name=True)(Scale())
    with recorded() as counts:
        first(1), second(1), both(1), both.undo(1), suffixed.undo(1), suffixed(1)
    assert list(counts) == [name, f"{name}_2", "both.__call__", "both.undo", "one.undo"]


def test_an_object_keeps_its_variables_and_its_equality():
    step = Range("second")(Range("first")(Compared()))
    assert vars(step) == {"by": 2}
    assert step == Compared() and Compared() == step and step != Compared(3)


def test_a_registry_of_subclasses_does_not_hear_of_it():
    registry = {}

    class Registered(Scale):
        def __init_subclass__(cls, *, key):
            registry[key] = cls

    class Step(Registered, key="step"):
        pass

    assert Range()(Step())(1) == Range()(Registered())(1) == 2

    class Later(Step, key="later"):
        pass

    assert registry == {"step": Step, "later": Later}


def test_a_missing_method_changes_nothing():
    step = Scale()
    with pytest.raises(ProflensError, match="a Scale object: it has no method 'fit'"):
        Range(methods=["undo", "fit"])(step)
    assert type(step) is Scale


def test_an_annotated_object_dies_without_the_collector():
    gc.disable()
    try:
        reference = weakref.ref(Range()(nn.Linear(1, 1)))
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("copier", COPIERS)
def test_a_network_keeps_results_state_and_text(recorded, copier):
    class_names = {"Linear", "Tanh"}
    net, x = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Tanh())), torch.ones(1, 2)
    expected, keys, text = net(x), list(net.state_dict()), repr(net)
    copied = copier(Range("net", recursive=True)(net))
    with recorded() as counts:
        assert torch.equal(copied(x), expected)
    assert (list(copied.state_dict()), repr(copied)) == (keys, text)
    assert str(inspect.signature(copied.forward)) == str(inspect.signature(nn.Sequential().forward))
    assert [path.count("/") for path in counts] == [0, 1, 1, 2]
    assert {path.split("/")[-1].split("_")[0] for path in counts} == {"net", "Sequential", *class_names}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_network_can_be_scripted_and_exported():
    net, x = Range(recursive=True)(nn.Sequential(nn.Linear(2, 2))), torch.ones(1, 2)
    for converted in (torch.jit.script(net), torch.export.export(net, (x,)).module()):
        assert torch.equal(converted(x), net(x))


def test_containers_lists_and_lazy_modules(recorded):
    holder = Range(recursive=True)(nn.ModuleList([nn.LazyLinear(2)]))
    steps = Range(recursive=True)((Scale(), None, [abs]))
    with recorded() as counts:
        holder[0](torch.ones(3)), holder[0](torch.ones(3)), steps[0](1), steps[2][0](1)
    assert isinstance(steps, tuple) and isinstance(holder[0], nn.Linear)
    assert list(counts.values()) == [2, 1, 1]


def test_a_parametrization_can_be_removed(recorded):
    layer = Range("layer")(nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)))
    with recorded() as counts:
        expected = layer(torch.ones(2))
        nn.utils.parametrize.remove_parametrizations(layer, "weight")
        assert torch.allclose(layer(torch.ones(2)), expected)
    assert counts == {"layer": 2} and type(layer).__name__ == "Linear"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scheduler_first", [True, False])
def test_an_optimizer_with_a_scheduler(recorded, scheduler_first):
    weight = nn.Parameter(torch.ones(1))
    optimizer = torch.optim.SGD([weight], lr=0.5)
    if not scheduler_first:
        Range("early")(optimizer)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    Range("step")(optimizer)
    weight.grad = torch.ones(1)
    with recorded() as counts:
        optimizer.step(), scheduler.step()
        pickle.loads(pickle.dumps(optimizer)).step()
    assert counts == {"step": 2} and weight.item() == 0.5


def test_an_autograd_function(recorded):
    @Range()
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * ctx.saved_tensors[0] * gradient

    x = torch.tensor(3.0, requires_grad=True)
    with recorded() as counts:
        Square.apply(x).backward()
    assert x.grad == 6 and counts == {"Square.forward": 1, "Square.backward": 1}


def test_datasets(recorded):
    class Stream(IterableDataset):
        def __iter__(self):
            yield from range(3)

    items = Range("items")(TensorDataset(torch.arange(4)))
    with recorded() as counts:
        [[batch]] = DataLoader(Range("subset")(Subset(items, [1, 3])), batch_size=2)
        [streamed] = DataLoader(Range("stream")(Stream()), batch_size=3)
    assert (batch.tolist(), streamed.tolist()) == ([1, 3], [0, 1, 2])
    assert counts == {"subset": 1, "subset/items": 2, "stream": 1}


def test_steps_return_their_input_and_a_stray_pop_is_reported():
    data, inner = object(), RangePush("inner")
    with proflens.record("ranges") as run, pytest.warns(UserWarning, match="no open range"):
        for step in [RangePush("outer"), inner, Mark("m"), RangePop(), RangePop(), RangePop()]:
            assert step(data) is data
    report = run.profile.to_dict()
    assert [(row["name"], row["depth"]) for row in report["calls"]] == [("outer", 0), ("inner", 1), ("m", 2)]
    assert inner.depth == 1 and "RangePop found no open range" in report["notices"][0]


def test_monai_caches_up_to_the_first_rand_step(recorded):
    monai = pytest.importorskip("monai")
    chain = monai.transforms.Compose([Mark("once"), RandMark("always")])
    with recorded() as counts:
        data = monai.data.CacheDataset([1], chain, progress=False)
        data[0], data[0]
    assert counts == {"once": 1, "always": 2}

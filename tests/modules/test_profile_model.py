import collections
import copy
import dataclasses
import random
import types

import numpy as np
import pytest
import torch
from small_models import Costly, Net, by_path, leaf, spend, times
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import proflens
from proflens import ProflensError, profile_model


def test_every_figure_is_per_pass(advance, tmp_path):
    model = Net(lambda m, x: m.b(m.a(m.a(x))), a=Costly(1, 20), b=Costly(300, 4000))
    costs = profile_model(model, leaf(), repeat=3)
    assert times(costs) == {"": (302, 4040), "a": (2, 40), "b": (300, 4000)}
    assert [row["calls"] for row in by_path(costs).values()] == [1, 2, 1]
    assert costs.to_dict()["notices"] == []
    assert str(costs).startswith("Modules  (on cpu, per pass, mean of 3)")
    costs.save(tmp_path / "costs.proflens")
    loaded = proflens.load(tmp_path / "costs.proflens")
    assert (loaded.to_dict(), str(loaded)) == (costs.to_dict(), str(costs))


def _gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        n_layer=12, n_embd=16, n_head=2, vocab_size=50, n_positions=8, bos_token_id=0, eos_token_id=0
    )
    tokens = torch.randint(50, (2, 8))
    return GPT2LMHeadModel(config), {"input_ids": tokens, "labels": tokens}


def _resnet():
    from transformers import ResNetConfig, ResNetForImageClassification

    config = ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 2])
    return ResNetForImageClassification(config), {"pixel_values": torch.randn(2, 3, 32, 32)}


def _convolutions():
    model = nn.Sequential(nn.Conv2d(4, 8, 3, stride=2, groups=2), nn.ConvTranspose2d(8, 2, 2))
    return model, {"input": torch.randn(1, 4, 9, 9)}


@pytest.mark.parametrize("build", [_gpt2, _resnet, _convolutions])
def test_parameters_and_flops_equal_torchs(build):
    model, inputs = build()
    with FlopCounterMode(display=False) as counter:
        model(**inputs)
    costs = profile_model(model, kwargs=inputs, repeat=1)
    rows = by_path(costs)
    assert list(rows) == [path for path, _ in model.named_modules()]
    for path, module in model.named_modules():
        assert rows[path]["parameters"] == sum(p.numel() for p in module.parameters())
    assert rows[""]["flops"] == counter.get_total_flops() > 0
    for name, counts in counter.get_flop_counts().items():
        assert rows[name.partition(".")[2]]["flops"] == sum(counts.values())


def test_gpt2_fits_a_screen(advance):
    model, inputs = _gpt2()
    text = str(profile_model(model, kwargs=inputs, repeat=1))
    assert "h.0-11: GPT2Block x12" in text
    assert len(text.splitlines()) <= 30


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_and_the_generators_are_left_as_they_were(fails):
    error = RuntimeError("mine")

    def forward(m, ids, x):
        m.seen += 1
        random.random(), np.random.rand()
        output = m.body(x.add_(1)) + m.embed(ids)
        if fails and m.seen == 3:
            raise error
        return output

    body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Dropout().eval())
    model = Net(forward, body=body, embed=nn.Embedding(3, 4, max_norm=0.1))
    model.seen, body[0].bias.grad = 0, (gradient := torch.ones(4))
    source, scale = leaf(), leaf(1)
    x, state = source * 1, copy.deepcopy(model.state_dict())
    generators = (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        torch.get_rng_state().tolist(),
    )

    try:
        profile_model(model, torch.tensor([0, 1]), x, loss=lambda output: (output * scale).sum())
    except RuntimeError as caught:
        assert caught is error
    else:
        assert not fails
    assert generators == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        np.random.get_state()[2],
        torch.get_rng_state().tolist(),
    )
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert (model.seen, [module.training for module in body]) == (0, [True, True, True, False])
    assert body[0].bias.grad is gradient
    assert gradient.tolist() == [1] * 4
    assert body[0].weight.grad is source.grad is scale.grad is None
    assert torch.equal(x, source)
    assert proflens.recorder._native.status()["sessions"] == 0


def test_the_outputs_own_loss_comes_before_its_other_tensors(advance):
    def forward(_, x, key):
        return {key: spend(x, 0, 5).mean(), "logits": [spend(x, 0, 70)], "ids": torch.arange(2)}

    assert times(profile_model(Net(forward), leaf(), "loss"))[""] == (0, 5)
    assert times(profile_model(Net(forward), leaf(), "other"))[""] == (0, 75)


def test_nothing_to_differentiate_gives_forward_figures_and_a_notice(advance):
    costs = profile_model(nn.Sequential(Costly(7, 1), Net(lambda _, x: x.argmax())), leaf())
    assert times(costs)[""] == (7, None)
    (notice,) = costs.to_dict()["notices"]
    assert "only the forward pass" in notice


def test_forward_only(advance):
    costs = profile_model(Costly(7, 1), leaf(), backward=False)
    assert (times(costs), costs.to_dict()["notices"]) == ({"": (7, None)}, [])


def test_a_part_of_a_model_is_its_own_root_even_under_no_grad(advance):
    model = nn.Sequential(nn.Sequential(nn.LazyLinear(3), Costly(1, 2)))
    with torch.no_grad():
        costs = profile_model(model[0], leaf(), warmup=0)
    assert times(costs) == {"": (1, 2), "0": (0, 0), "1": (1, 2)}
    assert by_path(costs)[""]["parameters"] == 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"repeat": 0}, "repeat must be a whole number of 1 or more"),
        ({"warmup": 1.5}, "warmup must be"),
        ({"kwargs": [1]}, "kwargs must be a dict"),
        ({"loss": 3}, "loss must be a function"),
        ({"loss": lambda output: output}, r"one element, not one of shape \(2, 4\)"),
        ({"loss": lambda output: 0.0}, "not a float"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ProflensError, match=message):
        profile_model(nn.Linear(4, 4), leaf(), **arguments)


def test_what_is_no_module():
    with pytest.raises(ProflensError, match="not the class Linear"):
        profile_model(nn.Linear, leaf())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("convert", [torch.jit.script, lambda model: torch.jit.trace(model, leaf())])
def test_torchscript_is_one_row(convert):
    report = profile_model(convert(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))), leaf()).to_dict()
    (row,) = report["modules"]
    assert (row["class"], row["compiled"], row["parameters"], row["calls"]) == ("Sequential", True, 28, 1)
    assert report["notices"] == []


def test_state_outside_buffers_is_left_as_it_was():
    def forward(m, x):
        m.history["sizes"].append(len(x))
        m.steps += 1
        if not m.is_built:
            m.register_buffer("mask", torch.ones(4), persistent=False)
            m.scale, m.act, m.is_built = nn.Parameter(torch.ones(4)), nn.ReLU(), True
        return m.act(m.fc(x) * m.mask * m.scale) + torch.randn(1, generator=m.noise) + m.jitter.random()

    model = Net(forward, fc=nn.Linear(4, 4))
    model.history, model.steps, model.is_built = {"sizes": [9]}, torch.zeros(1), False
    model.noise, model.jitter = torch.Generator().manual_seed(1), np.random.default_rng(1)
    profile_model(model, leaf())
    assert (model.history, model.steps.item()) == ({"sizes": [9]}, 0)
    assert not any(hasattr(model, name) for name in ("mask", "scale", "act"))
    assert torch.equal(model.noise.get_state(), torch.Generator().manual_seed(1).get_state())
    assert model.jitter.random() == np.random.default_rng(1).random()


@dataclasses.dataclass(frozen=True)
class Batch:
    x: torch.Tensor


class Fields(dict):
    pass


@pytest.mark.parametrize("kind", [Batch, Fields, collections.UserDict, types.SimpleNamespace])
def test_tensors_in_a_batch_object_are_neither_changed_nor_differentiated(kind):
    def forward(m, batch):
        assert type(batch) is kind
        return m.fc((batch.x if hasattr(batch, "x") else batch.pop("x")).mul_(2))

    source = leaf()
    x = source * source
    report = profile_model(Net(forward, fc=nn.Linear(4, 4)), kind(x=x)).to_dict()
    assert torch.equal(x, source * source) and source.grad is None
    x.sum().backward()  # its graph has not been freed
    assert report["modules"][0]["input_shapes"] == [list(x.shape)]

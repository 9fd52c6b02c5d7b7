import gc
import weakref

import pytest
import torch
from torch import nn

import proflens

WIDTH, FLOAT = 256, 4
WEIGHTS = 3 * WIDTH * WIDTH * FLOAT


def net():
    layers = [nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3)]
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


def memory_of(function):
    with proflens.record("memory", "modules") as run:
        function()
    memory = run.profile.to_dict()["memory"]["cpu"]
    assert memory["split"] is None or sum(memory["split"].values()) == memory["peak"]
    return memory


def train(model, optimizer, batches):
    for rows in batches:
        optimizer.zero_grad()
        model(torch.ones(rows, WIDTH)).sum().backward()
        optimizer.step()


def test_a_peak_in_backward_has_what_was_saved_in_that_very_step():
    def run():
        model = net()
        train(model, torch.optim.Adam(model.parameters()), [8, 8, 8, 8, 8, 8192, 8])

    memory = memory_of(run)
    saved = 3 * 8192 * WIDTH * FLOAT  # the input, and the output of each ReLU
    expected = {"parameters": WEIGHTS, "optimizer": 2 * WEIGHTS + 3 * FLOAT}
    assert memory["split_maxima"] == pytest.approx(
        expected | {"gradients": WEIGHTS, "activations": saved}, abs=64
    )
    assert memory["split"]["activations"] == pytest.approx(saved, abs=64)
    assert {use: memory["split"][use] for use in expected} == expected


def test_a_peak_in_the_optimizer_has_gradients_and_no_activations():
    def run():
        model = net()
        train(model, torch.optim.Adam(model.parameters()), [1] * 7)

    split = memory_of(run)["split"]
    assert (split["parameters"], split["gradients"], split["activations"]) == (WEIGHTS, WEIGHTS, 0)


def test_state_that_is_made_anew_in_each_step_stays_state():
    class Momentum(torch.optim.Optimizer):
        def step(self):
            for p in self.param_groups[0]["params"]:
                self.state[p]["m"] = self.state[p].get("m", 0) * 0.9 + p.grad

    def run():
        model = net()
        train(model, Momentum(model.parameters(), {}), [1] * 6 + [4096])

    assert memory_of(run)["split"]["optimizer"] == WEIGHTS


def test_frozen_and_tied_weights_count_once_and_kept_outputs_are_not_activations():
    @torch.no_grad()
    def run():
        model = net().requires_grad_(False)
        model[2].weight = model[0].weight
        kept = [model(torch.ones(512, WIDTH)) for _ in range(20)]
        return kept, torch.ones(2**22)

    split = memory_of(run)["split"]
    assert (split["parameters"], split["gradients"], split["activations"]) == (WEIGHTS * 2 // 3, 0, 0)


def test_a_forward_pass_that_never_reaches_backward_holds_activations():
    x = torch.ones(4096, WIDTH)
    assert memory_of(lambda: net()(x))["split"]["activations"] == pytest.approx(3 * x.nbytes, rel=0.01)


def test_a_model_from_before_the_recording_is_in_the_maxima_alone():
    model = net()
    memory = memory_of(lambda: train(model, torch.optim.SGD(model.parameters()), [64] * 3))
    assert (memory["split"]["parameters"], memory["split_maxima"]["parameters"]) == (0, WEIGHTS)


@pytest.mark.long
def test_weights_that_are_mapped_from_a_file_are_said_to_be_left_out(tmp_path):
    torch.save(net().state_dict(), tmp_path / "weights.pt")
    with proflens.record("memory", "modules") as run:
        model = net()
        model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
        model(torch.ones(4096, WIDTH))
    assert run.profile.to_dict()["memory"]["cpu"]["split_uncounted"] == {"parameters": WEIGHTS}
    assert "The peak leaves out 768 KiB of parameters" in str(run.profile)
    assert ["768", "KiB", "parameters"] in map(str.split, str(run.profile).splitlines())
    assert memory_of(lambda: net()(torch.ones(1, WIDTH)))["split_uncounted"] is None


def test_no_model_is_no_split():
    assert memory_of(lambda: torch.ones(2**20))["split"] is None


def test_sparse_lazy_and_meta_tensors_are_passed_over_and_nothing_is_kept_alive():
    with proflens.record() as run:
        model = nn.Sequential(nn.Embedding(10, 4, sparse=True), nn.LazyLinear(2))
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            model(torch.tensor([1])).sum().backward()
            optimizer.step()
        nn.Linear(2, 2, device="meta")(torch.ones(2, device="meta"))
        torch.utils.swap_tensors(model[1].bias, nn.Parameter(torch.ones(2)))
        reference = weakref.ref(model[0].weight)
        del model, optimizer
        gc.collect()
        assert reference() is None
    report = run.profile.to_dict()
    assert report["notices"] == []
    assert report["memory"]["cpu"]["split_maxima"]["parameters"] == (40 + 8 + 2) * FLOAT

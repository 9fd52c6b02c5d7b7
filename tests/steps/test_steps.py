"""On the manual clock, so that every figure is exact. Each stretch of time ends with a sample."""

import contextlib
import threading

import pytest
import torch
from programs import MS, findings
from scripted_training import Gate, Optimizer, Samples, Spend, net, per_step, spend, train
from torch import nn
from torch.utils.data import DataLoader

import proflens


def source_of(report, finding):
    return next(
        r["source"] for r in report["lines"] if (r["file"], r["line"]) == (finding["file"], finding["line"])
    )


def test_a_step_is_split_and_warm_up_is_set_aside(report):
    found = report(train, net(Gate(10, 20, once=5000)), Samples(10, 2))
    assert per_step(found) == (9, {"input": 2, "forward": 10, "backward": 20, "optimizer": 3, "other": 1})
    assert found["steps"]["warmup"] == 1
    assert not [finding for finding in found["findings"] if finding["kind"] == "input_bound"]


def test_a_slow_second_step_is_warm_up_too(report):
    model = net()

    def loop():
        optimizer = Optimizer(model.parameters())
        for step in range(10):
            model[1].once = 900 * (step == 1)
            model(torch.ones(4)).sum().backward()
            optimizer.step()

    assert per_step(report(loop)) == (8, {"forward": 10, "backward": 20, "optimizer": 3})


def test_accumulated_batches_make_one_step(report):
    found = report(train, net(), Samples(12, 2), every=4)
    assert per_step(found) == (2, {"input": 8, "forward": 40, "backward": 80, "optimizer": 3, "other": 4})


def test_two_optimizers_make_one_step_and_a_closure_keeps_its_phases(report):
    def loop():
        models = net(), net()
        optimizers = [Optimizer(model.parameters()) for model in models]
        for _ in range(6):
            for model, optimizer in zip(models, optimizers, strict=True):
                optimizer.step(lambda model=model: model(torch.ones(4)).sum().backward())

    assert per_step(report(loop)) == (5, {"forward": 20, "backward": 40, "optimizer": 6})


def test_the_gap_between_two_trainings_is_no_step(report):
    def folds():
        kept = []
        for _ in range(2):
            model = net()
            kept.append(Optimizer(model.parameters()))
            train(model, Samples(6, 2), kept[-1])
            spend(9000)

    assert per_step(report(folds)) == (
        9,
        {"input": 2, "forward": 10, "backward": 20, "optimizer": 3, "other": 1},
    )


def test_a_loop_without_modules_or_an_optimizer_on_another_thread(report):
    def loop():
        weight = torch.ones(4, requires_grad=True)
        for _ in range(5):
            Spend.apply(weight, 10, 20).sum().backward()

    thread = threading.Thread(target=loop)
    assert per_step(report(lambda: (thread.start(), thread.join()))) == (4, {"forward": 10, "backward": 20})


def test_inference_steps_by_batch_and_a_transform_is_input(report):
    @torch.no_grad()
    def loop():
        model = net()
        for batch in DataLoader(Samples(6, 2, transform=Gate(5))):
            model(batch)

    assert per_step(report(loop)) == (4, {"input": 7, "forward": 10})


def test_errors_leave_the_phases_in_order(report):
    class Failing(Optimizer):
        def step(self):
            raise ValueError

    def loop():
        model = net()
        with contextlib.suppress(ValueError):
            Failing(model.parameters()).step()
        with contextlib.suppress(ZeroDivisionError):
            next(iter(DataLoader(Samples(1, 0, transform=lambda x: 1 / 0))))
        train(model, Samples(5, 2))

    assert per_step(report(loop)) == (
        4,
        {"input": 2, "forward": 10, "backward": 20, "optimizer": 3, "other": 1},
    )


def test_no_loop_is_no_step_and_no_hook_stays(report):
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    assert report(lambda: net()(torch.ones(4)).sum().backward())["steps"] is None
    assert proflens.profile_model(net(), torch.ones(4)).to_dict()["steps"] is None
    assert not _global_optimizer_pre_hooks and not _global_optimizer_post_hooks


def test_the_hooks_are_not_in_the_call_tree(report):
    found = report(train, net(), Samples(3, 2))
    assert not [row["name"] for row in found["calls"] if "/proflens/recorder/" in (row["file"] or "")]


def test_a_compiled_optimizer_step_gets_no_graph_break(report):
    def breaks():
        torch._dynamo.reset()
        model = nn.Linear(4, 4)
        model(torch.ones(4)).sum().backward()
        optimizer = torch.optim.SGD(model.parameters())
        explained = torch._dynamo.explain(lambda: optimizer.step())()
        counts.append((explained.graph_count, explained.graph_break_count))

    counts = []
    breaks()
    with proflens.record("modules"):
        breaks()
    assert counts[0] == counts[1]


def test_input_bound_names_the_line_in_the_dataset(report):
    found = report(train, net(), Samples(10, 66))
    (finding,) = findings(found, "input_bound")
    assert "IN DATASET" in source_of(found, finding)
    assert finding["time_ns"] == 9 * 66 * MS and "66.0%" in finding["message"]


def test_a_quick_loader_beside_a_tiny_model_is_no_alarm(report):
    model = net(Gate(0.1, 0.1))
    assert not findings(report(train, model, Samples(50, 2), Optimizer(model.parameters(), 0)), "input_bound")


@pytest.mark.parametrize("stalled", [1, 5, 9])
def test_one_stall_while_loading_is_no_alarm(report, stalled):
    delays = (300 * (index == stalled) for index in range(10))
    found = report(train, net(), Samples(10, 1, transform=lambda x: spend(next(delays)) or x))
    assert found["steps"]["split"]["input"] == 309 * MS
    assert not findings(found, "input_bound")


def test_slow_module_names_the_odd_twin_and_its_line(report):
    found = report(train, net(Gate(1, 1), Gate(1, 60), Gate(1, 1)), Samples(6, 0))
    (finding,) = findings(found, "slow_module")
    assert (finding["module"], finding["phase"], finding["time_ns"]) == ("2", "backward", 360 * MS)
    assert "IN BACKWARD" in source_of(found, finding)


def test_slow_module_names_one_that_does_next_to_nothing_slowly(report):
    (finding,) = findings(report(train, net(Gate(30, 0)), Samples(6, 0)), "slow_module")
    assert (finding["module"], finding["phase"]) == ("1", "forward")


def test_warm_up_and_large_layers_are_not_slow_modules(report):
    class Large(nn.Linear):
        def forward(self, x):
            spend(100)
            return super().forward(x)

    model = net(Gate(1, 1, once=5000), Gate(1, 1), Large(4, 4))
    assert not findings(report(train, model, Samples(6, 0)), "slow_module")

"""What lies outside the steps, and the figures of single steps. On the manual clock, so all are exact."""

import io
import random

import numpy as np
import pytest
import torch
from programs import MS, findings
from scripted_training import Gate, Optimizer, Samples, net, per_step, spend
from torch.utils.data import DataLoader

import proflens
from proflens.recorder import _native

STEP = {"input": 2, "forward": 10, "backward": 20, "optimizer": 3}


def loop(model, steps, before=lambda step: None, after=lambda step: None):
    optimizer = Optimizer(model.parameters())
    for step, batch in enumerate(DataLoader(Samples(steps, 2))):
        before(step)
        model(batch).sum().backward()
        optimizer.step()
        after(step)


def outside(found):
    return {kind: ns / MS for kind, ns in found["steps"]["outside"].items() if ns}


def evaluate(model, batches=4, mode=torch.no_grad):
    with mode():
        for batch in DataLoader(Samples(batches, 100)):
            model(batch)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation_with_its_loading_is_no_part_of_a_step(report, mode):
    model = net()
    found = report(loop, model, 12, after=lambda step: step % 4 == 3 and evaluate(model, mode=mode))
    assert per_step(found) == (11, STEP)
    assert outside(found) == {"evaluation": 3 * 4 * 110}
    assert not findings(found, "input_bound")
    (finding,) = findings(found, "evaluation")
    assert finding["alarm"] and "3 runs" in finding["message"] and "Samples.__getitem__" in finding["message"]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.enable_grad])
def test_evaluation_without_a_loader_after_every_step_is_told_by_the_models_mode(report, mode):
    model = net()

    def test(step):
        with mode():
            model.eval()(torch.ones(4))
        model.train()

    found = report(loop, model, 6, after=test)
    assert (per_step(found), outside(found)) == ((5, STEP), {"evaluation": 60})


def test_evaluation_without_a_loader_or_a_mode_is_told_by_being_rare(report):
    model = net()
    found = report(
        loop, model, 9, before=torch.no_grad()(lambda step: step % 4 == 2 and model(torch.ones(4)))
    )
    assert (per_step(found), outside(found)) == ((8, STEP), {"evaluation": 20})


def test_a_teacher_belongs_to_the_step_also_right_after_an_evaluation(report):
    model, teacher = net(), net(Gate(7)).eval()
    teach = torch.no_grad()(lambda step: teacher(torch.ones(4)))
    found = report(loop, model, 9, before=teach, after=lambda step: step == 4 and evaluate(model))
    assert (per_step(found), outside(found)) == ((8, STEP | {"forward": 17}), {"evaluation": 440})


def test_a_model_that_is_trained_in_eval_mode_has_steps(report):
    model = net()
    found = report(loop, model, 6, after=lambda step: model.eval())
    assert (per_step(found), outside(found)) == ((5, STEP), {})


def test_a_check_before_training_is_evaluation(report):
    model = net()
    found = report(lambda: (evaluate(model), loop(model, 4)))
    assert (per_step(found), outside(found)) == ((3, STEP), {"evaluation": 440})


class SlowToSave:
    def __reduce__(self):
        spend(50)
        return int, ()


def test_saving_is_apart_from_the_rest_of_its_gap_and_other_is_explained(report):
    def write_log():
        spend(5)

    def after(step):
        write_log()
        torch.save(SlowToSave(), io.BytesIO())

    found = report(loop, net(), 6, after=after)
    assert (per_step(found), outside(found)) == ((5, STEP | {"other": 5}), {"checkpoint": 300})
    assert [(row["name"], row["time_ns"]) for row in found["steps"]["other"]] == [("spend", 25 * MS)]
    (finding,) = findings(found, "checkpoint")
    assert finding["alarm"] and "6 saves of 50.0 ms in 6 steps" in finding["message"]


def test_one_save_at_the_end_is_no_finding(report):
    found = report(
        loop, net(), 3, after=lambda step: step == 2 and torch.save([SlowToSave()] * 2, io.BytesIO())
    )
    assert outside(found) == {"checkpoint": 50} and not findings(found, "checkpoint")


def test_percentiles_agree_with_numpy(report):
    rng = random.Random(1)
    extra = [round(rng.lognormvariate(2, 0.6), 3) for _ in range(200)]
    steps = report(loop, net(), 200, before=lambda step: spend(extra[step]))["steps"]
    expected = np.percentile(extra[1:], [50, 95]) + 35
    assert [steps["median_ns"] / MS, steps["p95_ns"] / MS] == pytest.approx(expected, rel=0.01)
    assert sum(span["time_ns"] for span in steps["over_time"]) == steps["time_ns"]
    assert sum(span["count"] for span in steps["over_time"]) == 199 > len(steps["over_time"])


def test_the_slowest_steps_have_their_numbers_and_causes(report):
    model = net()

    def before(step):
        model[1].once = 500 * (step == 7)
        if step == 4:
            _native.advance_clock(300 * MS), _native.tick()

    slowest = report(loop, model, 12, before=before)["steps"]["slowest"]
    found = [(row["step"], row["time_ns"] / MS, row["cause"]) for row in slowest[:2]]
    assert found == [(7, 535, "forward"), (4, 335, "other")]
    assert slowest[1]["culprit"]["name"].endswith("before")


@pytest.mark.parametrize(
    ("delay", "is_alarm"), [(lambda step: 4 * step, True), (lambda step: 99 * (step > 29), False)]
)
def test_only_a_steady_rise_is_a_trend(report, delay, is_alarm):
    found = report(loop, net(), 41, before=lambda step: spend(delay(step)))
    assert found["steps"]["trend"]["phase"] == "other"
    assert bool(findings(found, "slowing_steps")) == is_alarm


@pytest.mark.parametrize("time_first", [False, True])
def test_samples_a_second_count_a_short_batch_and_no_evaluation(report, time_first):
    def epochs():
        model = net()
        optimizer = Optimizer(model.parameters())
        collate = (lambda rows: torch.stack(rows)[None]) if time_first else None
        for _ in range(2):
            for batch in DataLoader(Samples(20, 0), 8, collate_fn=collate):
                model(batch).sum().backward()
                optimizer.step()
            evaluate(model)

    steps = report(epochs)["steps"]
    assert steps["samples"] == (5 * 8 if time_first else 40 - 8)
    assert steps["samples_per_second"] == pytest.approx(steps["samples"] / (5 * 0.033))


def test_without_the_sampler_checkpoints_are_absent(advance):
    with proflens.record("modules") as run:
        loop(net(), 3)
    assert run.profile.to_dict()["steps"]["outside"].keys() == {"evaluation", "compile"}


def test_module_rows_tell_evaluation_calls(report):
    model = net()
    found = report(loop, model, 4, after=lambda step: step == 1 and evaluate(model, 3))
    figures = [
        (m["calls"], m["evaluation_calls"], m["forward_ns"], m["evaluation_ns"]) for m in found["modules"]
    ]
    assert figures == [(7, 3, 70 * MS, 30 * MS), (7, 3, 0, 0), (7, 3, 70 * MS, 30 * MS)]


def test_a_loader_that_fetches_ahead_and_is_not_seen_to_start_belongs_to_its_evaluation(report):
    model = net()

    @torch.no_grad()
    def evaluate_as_accelerate_does():
        batches = DataLoader(Samples(4, 100)).__iter__()
        batch = next(batches)
        for coming in batches:
            model(batch)
            batch = coming
        model(batch)

    found = report(loop, model, 6, after=lambda step: step == 2 and evaluate_as_accelerate_does())
    assert (per_step(found), outside(found), found["steps"]["samples"]) == ((5, STEP), {"evaluation": 440}, 5)

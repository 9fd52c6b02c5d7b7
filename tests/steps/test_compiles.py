"""torch.compile, with backends that spend time on the manual clock."""

import inspect

import pytest
import torch
from programs import MS, findings
from scripted_training import Spend, per_step, spend
from torch import nn
from torch._dynamo.backends.common import aot_autograd


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def slow_backend(graph, inputs):
    spend(1000)
    return graph


def train(model, sizes):
    for size in sizes:
        Spend.apply(model(torch.ones(size, 4)), 1, 2).sum().backward()


def test_recompiling_is_apart_from_the_steps_and_names_the_guard(report):
    model = torch.compile(nn.Sequential(nn.Linear(4, 4)), backend=slow_backend, dynamic=False)
    found = report(train, model, [2, 2, 3, 3, 4, 4, 5, 5])
    assert per_step(found) == (7, {"forward": 1, "backward": 2})
    assert found["steps"]["outside"]["compile"] == 4000 * MS
    (row,) = found["compiles"]
    assert (row["name"], row["count"], row["time_ns"]) == ("Sequential.forward", 4, 4000 * MS)
    assert len(row["reasons"]) == 3 and "size mismatch" in row["reasons"][-1]
    assert found["modules"][0]["forward_ns"] == 0
    (finding,) = findings(found, "recompile")
    assert finding["alarm"] and "dynamic=True" in finding["advice"]


def test_a_graph_break_has_its_line_and_is_no_recompiling(report):
    def broken(x):
        x = x.sin()
        if x.sum() > 0:
            return x.cos()
        return x

    found = report(torch.compile(broken, backend=slow_backend), torch.ones(2))
    (row,) = found["compiles"]
    first = inspect.getsourcelines(broken)[1]
    assert (row["line"], row["count"], row["time_ns"], row["reasons"]) == (first, 1, 2000 * MS, [])
    assert [(found["file"], found["line"]) for found in row["graph_breaks"]] == [(__file__, first + 2)]
    assert not findings(found, "recompile")


def test_a_function_that_reaches_the_limit_is_an_alarm(report):
    compiled = torch.compile(lambda x, name: x + len(name), backend="eager")
    with torch._dynamo.config.patch(recompile_limit=2):
        found = report(lambda: [compiled(torch.ones(2), name) for name in "abcd"])
    assert [(row["count"], row["hit_limit"]) for row in found["compiles"]] == [(2, True)]
    assert "uncompiled" in findings(found, "recompile")[0]["message"]


@pytest.mark.parametrize(
    ("function", "values", "reason"),
    [
        (lambda x, given: x + len(given), ["hunter2", "other"], "given == ..."),
        (lambda x, given: x + given.bit_length(), [41234, 7], "given == <number>"),
        (lambda x, given: x + sum(given.values()), [{"hunter2": 1}, {"other": 1}], None),
        (lambda x, given: sum(given.values()), [{"hunter2": torch.ones(n)} for n in (2, 3)], None),
    ],
)
def test_a_failed_guard_shows_neither_keys_nor_values(report, function, values, reason):
    compiled = torch.compile(function, backend="eager", dynamic=False)
    found = report(lambda: [compiled(torch.ones(2), value) for value in values])
    (shown,) = found["compiles"][0]["reasons"]
    assert "given" in shown and "hunter2" not in shown and reason in (None, shown)


def test_a_backward_graph_is_compiled_late_and_the_compilers_memory_is_no_activation(report):
    def hungry_backend(graph, inputs):
        torch.ones(2**22)
        return slow_backend(graph.forward, inputs)

    backend = aot_autograd(fw_compiler=hungry_backend, bw_compiler=slow_backend)
    with pytest.warns(UserWarning, match="boxed"):
        found = report(train, torch.compile(nn.Linear(4, 4), backend=backend), [2, 2, 2])
    assert found["steps"]["outside"]["compile"] == found["compiles"][0]["time_ns"] == 2000 * MS
    assert found["memory"]["cpu"]["split_maxima"]["activations"] < 2**16
    assert not torch._dynamo.callback_handler.start_callbacks

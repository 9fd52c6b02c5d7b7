"""Steps and modules follow the rule of every other table."""

from programs import calls
from small_models import Net, by_path, leaf

import proflens


def count(_, x):
    total = 0
    for number in range(20_000):
        total += number & 1
    return x * total


def test_traced_steps_and_modules_are_net_of_overhead_and_marked():
    model = Net(count)
    with proflens.record("exact") as run:
        for _ in range(6):
            model(leaf()).sum().backward()
    report = run.profile.to_dict()
    [counting], [calling] = calls(report, "count"), calls(report, "_wrapped_call_impl")
    ceiling = calling["time_ns"] - 0.9 * counting["overhead_ns"]
    assert 0 < by_path(report)[""]["forward_ns"] < ceiling
    assert 0 < report["steps"]["split"]["forward"] < ceiling
    is_large = report["processes"][0]["overhead_ns"] >= report["processes"][0]["wall_ns"] / 4
    assert ("These times are rough" in " ".join(str(run.profile).split())) == is_large

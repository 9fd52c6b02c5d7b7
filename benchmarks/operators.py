"""The default's cost on a quick training step, and its operators' shares beside torch.profiler's."""

import statistics
import warnings
from collections.abc import Callable, Mapping

import torch
from harness import Row, paired
from modules import encoder
from torch import nn

import proflens

_STEPS = 20  # in one timed run


def _cost() -> Row:
    train = encoder(16, 2, 8, _STEPS)[1]
    train()
    plain_ns, ours = paired(train, {"default": proflens.record}, forks=4, runs=15, warm_up=2, repeats=15)
    _, peer = paired(
        train, {"torch": lambda: torch.profiler.profile(record_shapes=True)}, forks=2, runs=3, warm_up=1
    )
    return Row(
        19,
        f"The default, with modules and operators, {plain_ns / _STEPS / 1e6:.1f} ms step",
        f"{ours['default']:.3f}x (two plain runs: {ours['plain again']:.3f}x)",
        f"torch.profiler with shapes: {peer['torch']:.2f}x",
        "≤ 1.05x",
        ours["default"] <= 1.05,
    )


def _convolutions() -> Callable[[], None]:
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3)]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters())
    images, labels = torch.randn(16, 3, 32, 32), torch.randint(10, (16,))

    def train() -> None:
        for _ in range(100):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    return train


def _without_modules() -> None:
    points = torch.randn(300, 32)
    for _ in range(1500):
        (points @ points.T).softmax(-1).topk(3)


def _shares(times: Mapping[str, float]) -> dict[str, float]:
    own = {name: time for name, time in times.items() if name.startswith("aten::")}
    whole = sum(own.values())
    return {name: 100 * time / whole for name, time in own.items()}


def _peers_shares(work: Callable[[], None]) -> dict[str, float]:
    """The median of three runs: one operator can be ten times slower in a run under torch.profiler."""
    runs = []
    for _ in range(3):
        with torch.profiler.profile() as profiler:
            work()
        runs.append(_shares({event.key: event.self_cpu_time_total for event in profiler.key_averages()}))
    return {name: statistics.median(run.get(name, 0) for run in runs) for name in runs[0]}


def _agreement(name: str, work: Callable[[], None], peers_work: Callable[[], None]) -> Row:
    work()
    with proflens.record() as run:
        work()
    ours = _shares({row["name"]: row["self_ns"] for row in run.profile.to_dict()["operators"]})
    theirs = _peers_shares(peers_work)
    worst = max(ours | theirs, key=lambda operator: abs(ours.get(operator, 0) - theirs.get(operator, 0)))
    own, peer = ours.get(worst, 0), theirs.get(worst, 0)
    return Row(
        23,
        f"Largest error in an operator's share, {name}",
        f"{own - peer:+.1f} points ({worst}: {own:.1f}%)",
        f"torch.profiler: {peer:.1f}%",
        "5 points",
        abs(own - peer) <= 5,
    )


def rows() -> list[Row]:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="torch")
    cost, convolutions = _cost(), _convolutions()
    return [
        cost,
        # torch.profiler takes long to sum its events, so it gets fewer of the same steps.
        _agreement("a small transformer", encoder(16, 2, 8, 500)[1], encoder(16, 2, 8, 30)[1]),
        _agreement("a convolutional net with Adam", convolutions, convolutions),
        _agreement("no modules", _without_modules, _without_modules),
    ]

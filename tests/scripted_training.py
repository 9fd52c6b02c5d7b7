"""Parts of a training loop that spend time on the manual clock. Each stretch of time ends with a sample."""

import torch
from programs import MS
from torch import nn
from torch.utils.data import DataLoader

from proflens.recorder import _native


def spend(ms):
    _native.advance_clock(round(ms * MS)), _native.tick()


class Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward, backward):
        ctx.ms = backward
        spend(forward)
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        _native.advance_clock(round(ctx.ms * MS)), _native.tick()  # IN BACKWARD
        return grad, None, None


class Gate(nn.Module):
    def __init__(self, forward=0, backward=0, once=0):
        super().__init__()
        self.ms, self.once = (forward, backward), once

    def forward(self, x):
        spend(self.once)
        self.once = 0
        return Spend.apply(x, *self.ms)


class Samples(torch.utils.data.Dataset):
    def __init__(self, count, ms, transform=None):
        self.count, self.ms, self.transform = count, ms, transform or (lambda x: x)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        _native.advance_clock(self.ms * MS), _native.tick()  # IN DATASET
        return self.transform(torch.ones(4))


class Optimizer(torch.optim.Optimizer):
    def __init__(self, parameters, ms=3):
        super().__init__(parameters, {})
        self.ms = ms

    def step(self, closure=None):
        if closure:
            closure()
        spend(self.ms)


def net(*gates):
    return nn.Sequential(nn.Linear(4, 4), *(gates or [Gate(10, 20)]))


def train(model, samples, optimizer=None, every=1):
    optimizer = optimizer or Optimizer(model.parameters())
    for number, batch in enumerate(DataLoader(samples), 1):
        model(batch).sum().backward()
        if number % every == 0:
            optimizer.step()
        spend(1)


def per_step(report):
    steps = report["steps"]
    assert steps["time_ns"] == sum(steps["split"].values())
    return steps["count"], {phase: ns / steps["count"] / MS for phase, ns in steps["split"].items() if ns}

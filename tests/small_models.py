"""Small torch models whose costs are known by construction."""

import torch
from torch import nn

from proflens.recorder import _native


class _Spend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, forward_ns, backward_ns):
        _native.advance_clock(forward_ns)
        ctx.ns = backward_ns
        ctx.save_for_backward(x)  # so that a checkpoint has to be recomputed
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        (_,) = ctx.saved_tensors
        _native.advance_clock(ctx.ns)
        return gradient, None, None


spend = _Spend.apply


class Costly(nn.Module):
    """Takes exactly so long on the clock of the `advance` fixture."""

    def __init__(self, forward_ns=0, backward_ns=0):
        super().__init__()
        self.costs = forward_ns, backward_ns

    def forward(self, x):
        return spend(x, *self.costs)


class Net(nn.Module):
    """A model made of a function and the children that it uses."""

    def __init__(self, function, **children):
        super().__init__()
        self.function = function
        for name, child in children.items():
            self.add_module(name, child)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def leaf(*shape):
    return torch.ones(shape or (2, 4), requires_grad=True)


def by_path(profile, model=None):
    """The rows of one model, by default the first."""
    rows = (profile if isinstance(profile, dict) else profile.to_dict())["modules"]
    return {row["path"]: row for row in rows if row["model"] == (model or rows[0]["model"])}


def times(profile):
    return {path: (row["forward_ns"], row["backward_ns"]) for path, row in by_path(profile).items()}

"""A training step under the `modules` measure and under the default measures, beside torch's own tools."""

import contextlib
import warnings
from collections.abc import Callable, Iterator

import torch
from harness import Row, paired
from torch import nn

import proflens

# The first steps of a recording also take shapes and name blocks, so they only warm up.
_STEPS, _SLOW_WARM_UP = 40, 5


def encoder(width: int, batch: int, length: int, steps: int) -> tuple[nn.Module, Callable[[], None]]:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    inputs = torch.randn(batch, length, width, requires_grad=True)

    def train() -> None:
        for _ in range(steps):
            model.zero_grad()
            model(inputs).sum().backward()

    return model, train


@contextlib.contextmanager
def _full_backward_hooks(model: nn.Module) -> Iterator[None]:
    """Empty ones: the least that a profiler built on them costs."""
    kinds = ("forward_pre_hook", "forward_hook", "full_backward_pre_hook", "full_backward_hook")
    with contextlib.ExitStack() as hooks:
        for module in model.modules():
            for kind in kinds:
                hooks.enter_context(getattr(module, f"register_{kind}")(lambda *_: None))
        yield


def _torch_profiler() -> torch.profiler.profile:
    return torch.profiler.profile(profile_memory=True, with_stack=True, record_shapes=True)


def rows() -> list[Row]:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="torch")
    model, small = encoder(16, 2, 8, _STEPS)
    tools = {
        "modules": lambda: proflens.record("modules"),
        "hooks": lambda: _full_backward_hooks(model),
        "exact": lambda: proflens.record("exact"),
        "torch": _torch_profiler,
    }
    quick_ns, quick = paired(small, tools, forks=4, runs=4, warm_up=1)
    large = encoder(256, 4, 128, 1)[1]
    both = {"exact": lambda: proflens.record("exact"), "default": proflens.record, "torch": _torch_profiler}
    large()
    plain_ns, slow = paired(large, both, forks=4, runs=20, warm_up=_SLOW_WARM_UP)

    short, long = (
        f"{quick_ns / _STEPS / 1e6:.1f} ms step",
        f"{plain_ns / 1e6:.0f} ms step",
    )
    peer = "torch.profiler with memory, stacks and shapes"
    return [
        Row(
            9,
            f"Modules, forward and backward, {short}",
            f"{quick['modules']:.2f}x",
            f"full backward hooks: {quick['hooks']:.2f}x",
            "≤ 1.5x",
            quick["modules"] <= 1.5,
        ),
        Row(
            10,
            f"`exact`, {short}",
            f"{quick['exact']:.2f}x",
            f"{peer}: {quick['torch']:.2f}x",
            "below the peer",
            quick["exact"] < quick["torch"],
        ),
        Row(
            11,
            f"`exact`, {long}",
            f"{slow['exact']:.3f}x (two plain runs: {slow['plain again']:.3f}x)",
            f"{peer}: {slow['torch']:.3f}x",
            "≤ 1.03x",
            slow["exact"] <= 1.03,
        ),
        Row(19, f"The default, {long}", f"{slow['default']:.3f}x", f"{peer}: {slow['torch']:.3f}x", "", None),
    ]

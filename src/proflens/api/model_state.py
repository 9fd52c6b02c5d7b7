"""Running a model, and leaving no trace of it in the model or in the random generators."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from proflens.recorder.probes.pytorch.tensors import tensors_in


@contextmanager
def preserved(torch: Any, model: Any) -> Iterator["Gradients"]:
    with ExitStack() as undo:
        _keep_generators(torch, undo)
        _keep_modules(torch, model, undo)
        gradients = Gradients(torch)
        undo.callback(gradients.restore)
        for parameter in model.parameters():
            gradients.set_aside(parameter)
        yield gradients


def _keep_generators(torch: Any, undo: ExitStack) -> None:
    undo.callback(random.setstate, random.getstate())
    undo.callback(torch.set_rng_state, torch.get_rng_state())
    if torch.cuda.is_initialized():
        undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
    if numpy_random := sys.modules.get("numpy.random"):
        undo.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))


def _keep_modules(torch: Any, model: Any, undo: ExitStack) -> None:
    """The passes get copies of the buffers, so that even a graph that has saved the real ones stays valid."""
    is_lazy = torch.nn.parameter.is_lazy
    copies: dict[int, Any] = {}
    for module in model.modules():
        if any(map(is_lazy, [*module.parameters(recurse=False), *module.buffers(recurse=False)])):
            continue  # its first call builds it, for good
        undo.callback(_refill, vars(module), dict(vars(module)))
        for name, buffer in list(module._buffers.items()):
            undo.callback(module._buffers.__setitem__, name, buffer)
            if buffer is not None:
                if id(buffer) not in copies:
                    copies[id(buffer)] = buffer.detach().clone().requires_grad_(buffer.requires_grad)
                module._buffers[name] = copies[id(buffer)]
        if getattr(module, "max_norm", None) is not None and hasattr(module, "weight"):
            undo.callback(
                module.weight.data.copy_, module.weight.detach().clone()
            )  # an Embedding rescales it


def _refill(attributes: dict[str, Any], earlier: dict[str, Any]) -> None:
    attributes.clear()
    attributes.update(earlier)


class Gradients:
    """The gradients that leaves had before the first pass."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._earlier: dict[int, tuple[Any, Any]] = {}

    def set_aside(self, leaf: Any) -> None:
        if id(leaf) not in self._earlier and leaf.is_leaf:
            self._earlier[id(leaf)] = leaf, leaf.grad
            leaf.grad = None

    def set_aside_behind(self, loss: Any) -> None:
        """A loss function may have parameters of its own."""
        stack = [tensor.grad_fn for tensor in tensors_in(loss, self._torch.Tensor)]
        seen = set()
        while stack:
            if (node := stack.pop()) is not None and node not in seen:
                seen.add(node)
                stack += [following for following, _ in node.next_functions]
                if node.name() == "torch::autograd::AccumulateGrad":
                    self.set_aside(node.variable)

    def clear(self) -> None:
        for leaf, _ in self._earlier.values():
            leaf.grad = None

    def restore(self) -> None:
        for leaf, gradient in self._earlier.values():
            leaf.grad = gradient

"""Running a model, and leaving no trace of it in the model, its inputs or the random generators.

Also after an error, this restores gradients, buffers, attributes with the state inside their lists and dicts,
dataclasses and namespaces among the inputs, and the generators of torch, NumPy and `random`. Other objects,
such as a key-value cache, keep their changes.
"""

import copy
import random
import sys
from collections import OrderedDict, UserDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from types import SimpleNamespace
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
    seen: set[int] = set()
    torchs_own = vars(torch.nn.Module()).keys()
    for module in model.modules():
        if any(map(is_lazy, [*module.parameters(recurse=False), *module.buffers(recurse=False)])):
            continue  # its first call builds it, for good
        undo.callback(_refill, vars(module), dict(vars(module)))
        for name, value in vars(module).items():
            if name not in torchs_own:
                _keep_contents(torch, value, undo, seen)
            elif name in ("_parameters", "_buffers", "_modules") and isinstance(value, dict):
                undo.callback(_drop_new_keys, value, set(value))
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


def _keep_contents(torch: Any, value: Any, undo: ExitStack, seen: set[int]) -> None:
    """Of an attribute that a pass can change in place: a cache, a counter or a generator."""
    if isinstance(value, int | float | str) or id(value) in seen:
        return
    seen.add(id(value))
    numpy_random = sys.modules.get("numpy.random")
    if type(value) in (dict, OrderedDict, defaultdict, list, deque, set, tuple):
        if not isinstance(value, tuple):
            undo.callback(_refill, value, value.copy())
        for item in value.values() if isinstance(value, dict) else value:
            _keep_contents(torch, item, undo, seen)
    elif type(value) is torch.Tensor and not value.requires_grad and not value.is_inference():
        undo.callback(_rewrite, value, value.clone(), value._version)
    elif isinstance(value, torch.Generator) or (numpy_random and isinstance(value, numpy_random.RandomState)):
        undo.callback(value.set_state, value.get_state())
    elif numpy_random and isinstance(value, numpy_random.Generator):
        undo.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif type(value) is random.Random:
        undo.callback(value.setstate, value.getstate())


def _refill(container: Any, earlier: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list | deque) else container.update)(earlier)


def _drop_new_keys(registry: dict[str, Any], earlier: set[str]) -> None:
    for name in registry.keys() - earlier:
        del registry[name]


def _rewrite(tensor: Any, earlier: Any, version: int) -> None:
    if tensor._version != version:
        if tensor.grad_fn is not None:
            tensor.detach_()
        (tensor if tensor.shape == earlier.shape else tensor.resize_as_(earlier)).copy_(earlier)


def fresh_copy(torch: Any, inputs: Any) -> Any:
    """A model may write into its input, and a gradient must not flow on behind it."""
    copies: dict[int, Any] = {}  # attention asks whether its query is its key

    def of_tree(tree: Any) -> Any:
        return torch.utils._pytree.tree_map(of_leaf, tree)

    def of_leaf(value: Any) -> Any:
        if id(value) in copies:
            return copies[id(value)]
        if isinstance(value, torch.Tensor):
            copies[id(value)] = value.detach().requires_grad_(value.requires_grad).clone()
        elif next(tensors_in(value, torch.Tensor), None) is not None:  # a batch of a class that torch lacks
            copies[id(value)] = _with_items(value, of_tree, copies)
        return copies.get(id(value), value)

    return of_tree(inputs)


def _with_items(batch: Any, convert: Callable[[Any], Any], copies: dict[int, Any]) -> Any:
    if isinstance(batch, tuple):
        return batch  # there is no telling how to build another
    twin = copies[id(batch)] = copy.copy(batch)  # known before its items are, which may lead back to it
    if isinstance(batch, dict | UserDict | list):
        for key, item in enumerate(batch) if isinstance(batch, list) else batch.items():
            twin[key] = convert(item)
    else:
        is_namespace = isinstance(batch, SimpleNamespace)
        for name in vars(batch) if is_namespace else [field.name for field in fields(batch)]:
            if hasattr(batch, name):
                object.__setattr__(twin, name, convert(getattr(batch, name)))
    return twin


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

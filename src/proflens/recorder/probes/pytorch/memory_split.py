"""Tells the tracker which blocks are parameters, gradients and optimizer state. It finds activations itself.

Only models and optimizers are remembered, and weakly: torch cannot swap a weakly referenced tensor.

Without an optimizer, gradients are looked at in some steps only, and may count as `other`. Compiling's memory
is no activation. Activations are what a backward pass frees but did not allocate, and what a forward pass
allocates and lets go within the step.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from proflens.recorder import _native
from proflens.recorder.probes import device_name
from proflens.recorder.probes.pytorch import registered
from proflens.recorder.probes.pytorch.tensors import tensors_in

_USES = ("other", "parameters", "gradients", "optimizer", "activations")
_PARAMETERS, _GRADIENTS, _OPTIMIZER, _ACTIVATIONS = range(1, len(_USES))
_MOST_OWNERS = 256
_FREE_WALKS = 16
_WALK_SHARE = 0.005  # of the run, that further ones may take


class MemorySplit:
    def __init__(self, torch: Any, watch: _native.TorchWatch) -> None:
        self._torch, self._watch = torch, watch
        self._models: dict[int, weakref.ref[Any]] = {}
        self._optimizers: dict[int, weakref.ref[Any]] = {}
        self._steps: Counter[int] = Counter()  # of each optimizer
        self._replacing: set[int] = set()  # optimizers that make new state in each step
        self._most: Counter[tuple[str, int]] = Counter()  # by device and use
        self._older: dict[tuple[str, int], int] = {}  # there before the recording, or mapped from a file
        self._layers: list[weakref.ref[Any]] = []  # the modules with parameters, at the last census
        self._bare_steps = self._walks = 0
        self._next_walk = 0.0

    def note_model(self, module: Any) -> None:
        if any(map(registered.own_parameters, registered.modules(module))) and _remember(
            self._models, module
        ):
            self._when_due(self.take_census)

    def optimizer_stepped(self, optimizer: Any) -> None:
        key = id(optimizer)
        if not _remember(self._optimizers, optimizer):
            return
        self._steps[key] = number = self._steps[key] + 1
        with self._torch._C.DisableTorchFunction():
            self._label(_gradients(_parameters_of(optimizer)), _GRADIENTS)
            is_due = not number & (number - 1)
            if is_due or key in self._replacing:
                fresh = self._label(self._state_of(optimizer), _OPTIMIZER)
                (self._replacing.add if fresh else self._replacing.discard)(key)
        if is_due:
            self._when_due(self.take_census)

    def step_ended_without_optimizer(self) -> None:
        self._bare_steps = number = self._bare_steps + 1
        self._when_due(self._label_gradients if number & (number - 1) else self.take_census)

    def _when_due(self, work: Callable[[], None]) -> None:
        start = _native.monotonic()
        if self._walks < _FREE_WALKS or start >= self._next_walk:
            self._walks += 1
            work()
            self._next_walk = start + (_native.monotonic() - start) / _WALK_SHARE

    def _label_gradients(self) -> None:
        """What a census does for each step, without its walk of the models."""
        layers = [layer for reference in self._layers if (layer := reference()) is not None]
        parameters = [p for layer in layers for p in registered.own_parameters(layer)]
        with self._torch._C.DisableTorchFunction():
            self._label(_gradients(parameters), _GRADIENTS)

    def take_census(self) -> None:
        for owners in (self._models, self._optimizers):
            for key in [key for key, reference in list(owners.items()) if reference() is None]:
                del owners[key], self._steps[key]
                self._replacing.discard(key)
        optimizers = _alive(self._optimizers)
        layers = [layer for model in _alive(self._models) for layer in registered.modules(model)]
        layers = list(filter(registered.own_parameters, layers))
        self._layers = list(map(weakref.ref, layers))
        with self._torch._C.DisableTorchFunction():
            parameters = [p for layer in layers for p in registered.own_parameters(layer)]
            parameters += [p for optimizer in optimizers for p in _parameters_of(optimizer)]
            state = [tensor for optimizer in optimizers for tensor in self._state_of(optimizer)]
            seen: set[int] = set()
            for use, tensors in enumerate((parameters, _gradients(parameters), state), _PARAMETERS):
                self._count(tensors, use, seen)

    def _count(self, tensors: list[Any], use: int, seen: set[int]) -> None:
        sizes: Counter[str] = Counter()
        older: Counter[str] = Counter()
        for tensor in tensors:
            if (local := _with_storage(tensor)) is not None and local.data_ptr() not in seen:
                seen.add(local.data_ptr())
                device, size = str(local.device), local.numel() * local.element_size()
                sizes[device] += size
                older[device] += size * len(self._watch.label_blocks([_address(local)], use)[1])
        for device, size in sizes.items():
            self._most[device, use] = max(self._most[device, use], size)
            self._older[device, use] = older[device]

    def _state_of(self, optimizer: Any) -> list[Any]:
        return [t for state in list(optimizer.state.values()) for t in tensors_in(state, self._torch.Tensor)]

    def _label(self, tensors: list[Any], use: int) -> int:
        """How many blocks had no such label. It runs in every step, so ordinary tensors take a short cut."""
        if set(map(type, tensors)) == {self._torch.Tensor}:
            with suppress(RuntimeError):
                fresh, missed = self._watch.label_blocks(list(map(self._torch.Tensor.data_ptr, tensors)), use)
                if not missed:
                    return fresh
        local = (_with_storage(tensor) for tensor in tensors)
        return self._watch.label_blocks([_address(t) for t in local if t is not None], use)[0]

    def rows(self, most_saved: int) -> list[dict[str, Any]]:
        """`most_saved` is what the graph of a detailed pass held. A retained graph releases nothing."""
        rows = []
        splits = self._watch.memory_splits()
        names = [device_name(gpu) for gpu, *_ in splits]
        homes = [name for name in names if self._most[name, _PARAMETERS]]
        for device, (_, peak, listed, released) in zip(names, splits, strict=True):
            is_polled = device != "cpu" and not any(listed)
            if not (device in homes or released) or is_polled:
                continue
            at_peak = list(listed)
            if device != "cpu":  # whose total includes what is older than the recording
                for use in (_PARAMETERS, _OPTIMIZER):
                    at_peak[use] += min(self._older.get((device, use), 0), max(peak - sum(at_peak), 0))
            most = [max(self._most[device, use], size) for use, size in enumerate(at_peak)]
            most[_ACTIVATIONS] = max(released, most_saved * (homes == [device]), at_peak[_ACTIVATIONS])
            at_peak_by_use, maxima = (
                dict(zip(_USES[1:], sizes[1:], strict=True)) for sizes in (at_peak, most)
            )
            rows.append({"device": device, "peak": peak, "at_peak": at_peak_by_use, "maxima": maxima})
            if device == "cpu":
                unlisted = {name: self._older.get((device, use)) for use, name in enumerate(_USES)}
                rows[-1]["uncounted"] = {name: size for name, size in unlisted.items() if size}
        return rows


def _remember(owners: dict[int, weakref.ref[Any]], owner: Any) -> bool:
    if id(owner) in owners and owners[id(owner)]() is owner:
        return True
    if len(owners) < _MOST_OWNERS:
        owners[id(owner)] = weakref.ref(owner)
    return id(owner) in owners


def _alive(owners: dict[int, weakref.ref[Any]]) -> list[Any]:
    return [owner for reference in list(owners.values()) if (owner := reference()) is not None]


def _parameters_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _gradients(parameters: list[Any]) -> list[Any]:
    # A first look makes an object that the program will free, so the tracker must see it made.
    return _native.call_recorded(_gradients_of_leaves, parameters)


def _gradients_of_leaves(parameters: list[Any]) -> list[Any]:
    return [grad for p in parameters if p.is_leaf and (grad := p.grad) is not None]


def _with_storage(tensor: Any) -> Any:
    """None for a sparse, lazy, fake or meta tensor."""
    tensor = getattr(tensor, "_local_tensor", tensor)  # this rank's shard
    try:
        return tensor if not hasattr(tensor, "fake_mode") and tensor.data_ptr() else None
    except RuntimeError:
        return None


def _address(tensor: Any) -> int:
    """Of its storage. Asking for the storage itself would make an object that lives as long."""
    return int(tensor.data_ptr() - tensor.storage_offset() * tensor.element_size())

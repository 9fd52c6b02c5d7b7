"""Finding tensors in what modules take, return and save, without changing or keeping them."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

_DEEPEST = 6
_MOST_ITEMS = 256  # of one container
_saved_names: dict[type, list[str]] = {}  # of each kind of autograd node


def tensors_in(value: Any, tensor_type: type, depth: int = 0) -> Iterator[Any]:
    """Looks into lists, tuples, dicts, namespaces and dataclasses."""
    if isinstance(value, tensor_type):
        yield value
        return
    items: list[Any] = []
    if isinstance(value, dict):
        items = list(value.values())
    elif isinstance(value, UserDict):  # what tokenizers return
        items = list(value.data.values())
    elif isinstance(value, SimpleNamespace):
        items = list(vars(value).values())
    elif isinstance(value, list | tuple):
        items = list(value[:_MOST_ITEMS] if type(value) in (list, tuple) else value)
    elif hasattr(type(value), "__dataclass_fields__"):
        items = [getattr(value, name, None) for name in value.__dataclass_fields__]
    for item in items if depth < _DEEPEST else ():
        yield from tensors_in(item, tensor_type, depth + 1)


def shapes_in(value: Any, torch: Any) -> list[tuple[int, ...]]:
    """A nested tensor has no one shape, and is left out."""
    plain = (tensor for tensor in tensors_in(value, torch.Tensor) if not tensor.is_nested)
    return [tuple(map(int, tensor.shape)) for tensor in plain]


def saved_bytes(operations: list[tuple[Any, int]], torch: Any) -> dict[int, int] | None:
    """For each maker, the storage that its operations were the first to save. Parameters do not count.

    Nothing is unpacked, which would recompute a checkpoint. None where torch has no other way to look.
    """
    if not hasattr(torch._C._autograd.SavedTensor, "data"):
        return None
    sizes: dict[int, int] = {}
    seen: set[int] = set()
    for operation, maker in operations:
        for tensor in _saved_by(operation, torch):
            if isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter):
                continue
            try:
                storage = tensor.untyped_storage()
            except RuntimeError:  # sparse, or inside a torch.func transform
                continue
            if storage._cdata not in seen:
                seen.add(storage._cdata)
                sizes[maker] = sizes.get(maker, 0) + storage.nbytes()
    return sizes


def _saved_by(operation: Any, torch: Any) -> Iterator[Any]:
    custom = isinstance(operation, torch._C._FunctionBase)
    if not custom and type(operation) not in _saved_names:
        _saved_names[type(operation)] = [name for name in dir(operation) if name.startswith("_raw_saved_")]
    for name in ["_raw_saved_tensors"] if custom else _saved_names[type(operation)]:
        try:
            found = getattr(operation, name)
            held = [saved.data for saved in (found if isinstance(found, tuple) else (found,)) if saved]
        except RuntimeError:  # an earlier backward pass has freed it
            continue
        yield from (tensor for tensor in held if isinstance(tensor, torch.Tensor))

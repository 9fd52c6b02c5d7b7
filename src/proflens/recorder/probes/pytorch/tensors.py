"""Finding tensors in what modules take, return and save, without changing or keeping them."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Iterator
from itertools import islice
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

_DEEPEST = 6
_MOST_ITEMS = 256  # of one container
_saved_names: dict[type, list[str]] = {}  # of each kind of autograd node


def field_of(value: Any, name: str) -> Any:
    """None if it has none. Unlike `getattr`, this reaches no `__getattr__` or property of the program's."""
    slot = next((vars(base)[name] for base in type(value).__mro__ if name in vars(base)), None)
    try:
        if type(slot) is MemberDescriptorType:
            return slot.__get__(value)
        return dict.get(object.__getattribute__(value, "__dict__"), name)
    except (AttributeError, TypeError):
        return None


def tensors_in(value: Any, tensor_type: type, depth: int = 0) -> Iterator[Any]:
    """Looks into lists, tuples, dicts, namespaces and dataclasses, past any methods that they override."""
    kind = type(value)  # `isinstance` would ask a proxy for its `__class__`
    if issubclass(kind, tensor_type):
        yield value
        return
    items: list[Any] = []
    if issubclass(kind, dict):
        items = list(dict.values(value))
    elif issubclass(kind, list | tuple):
        base: Any = list if issubclass(kind, list) else tuple
        items = list(islice(base.__iter__(value), _MOST_ITEMS))
    elif issubclass(kind, UserDict):  # what tokenizers return
        yield from tensors_in(field_of(value, "data"), tensor_type, depth)
    elif issubclass(kind, SimpleNamespace):
        items = list(vars(value).values())
    elif names := getattr(kind, "__dataclass_fields__", None):
        items = [field_of(value, name) for name in names]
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

"""What an object of the program's refers to, read without running any of its code."""

from __future__ import annotations

import sys
from _collections import deque  # type: ignore[import-not-found]
from gc import get_referents
from itertools import islice

from proflens.recorder import _native
from proflens.recorder.probes.memory_inspector.arrays import TENSOR, Arrays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    Step = tuple[str, Any]  # "attribute", "item" or "child", and its name, key or position

MOST_ITEMS = 2000  # of one container, from its end
_SEQUENCES = (list, tuple, deque)
_CONTAINERS = (dict, *_SEQUENCES, set, frozenset)
_FUNCTION, _MODULE, _SLOT = type(lambda: None), type(sys), type(type(lambda: None).__globals__)  # type: ignore[attr-defined]


def container_type(value: object) -> Any:
    kind = type(value)
    return (
        next(base for base in _CONTAINERS if issubclass(kind, base))
        if issubclass(kind, _CONTAINERS)
        else None
    )


def length_of(value: object) -> int | None:
    base = container_type(value)
    return base.__len__(value) if base else None


def is_node(value: object) -> bool:
    """Whether it is a node of an autograd graph; those have no common base class."""
    return any("next_functions" in vars(base) for base in type.mro(type(value))[:-1] if base is not type)


def attributes_of(value: Any) -> dict[str, Any]:
    if issubclass(type(value), type):
        return dict(type.__dict__["__dict__"].__get__(value))
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def is_users(module: object) -> bool:
    if module is sys.modules.get("__main__"):
        return True
    name, file = map(attributes_of(module).get, ("__name__", "__file__"))
    return type(name) is str and type(file) is str and _native.is_users_module(name, file)


def is_users_name(module: object) -> bool:
    return type(module) is str and (module == "__main__" or is_users(sys.modules.get(module)))


class Children:
    """What an object refers to. It runs no code of the program's, and leaves out libraries' modules."""

    def __init__(
        self, arrays: Arrays, *, graphs: bool, libraries: bool = False, items: int = MOST_ITEMS
    ) -> None:
        self._arrays, self._graphs, self._libraries, self._items = arrays, graphs, libraries, items
        self._readers: dict[int, Callable[[Any], list[Any]]] = {}
        self._saved_names: dict[int, list[str]] = {}

    def __call__(self, value: Any) -> list[Any]:
        key = id(type(value))
        if key not in self._readers:
            self._readers[key] = self._reader_for(value)
        return self._readers[key](value)

    def with_steps(self, value: Any) -> Iterator[tuple[Step, Any]]:
        """Each child, and the step that leads to it. The better descriptions of a child come later."""
        if self._arrays.kind(value) is TENSOR:
            yield from zip((("attribute", "grad"), ("attribute", "grad_fn")), self(value), strict=True)
            return
        yield from ((("child", position), child) for position, child in enumerate(self(value)))
        base = container_type(value)
        if base is dict:
            last = islice(reversed(dict.items(value)), MOST_ITEMS)
            yield from [(("item", key), child) for key, child in last if type(key) in (str, int)]
        elif base in _SEQUENCES:
            first = max(base.__len__(value) - MOST_ITEMS, 0)
            items = enumerate(reversed(last_items(value)), first)
            yield from [(("item", position), child) for position, child in items]
        elif not base:
            yield from ((("attribute", name), child) for name, child in _named_parts(value).items())

    def _reader_for(self, value: Any) -> Callable[[Any], list[Any]]:
        kind, base = type(value), container_type(value)
        if base:
            return lambda container: last_items(container, self._items)
        if self._arrays.kind(value) is TENSOR:
            return self._of_tensor
        if issubclass(kind, _MODULE):
            return lambda module: _public_values(module) if is_users(module) else []
        if issubclass(kind, type):
            return _public_values if self._libraries else _of_class
        if str(attributes_of(kind).get("__module__")).startswith("proflens."):
            return lambda own: []
        if kind is _FUNCTION:
            return _of_function
        if self._arrays.torch and is_node(value):
            return self._of_node if self._graphs else lambda node: []
        return get_referents

    def _of_tensor(self, tensor: Any) -> list[Any]:
        return [self._arrays.gradient_of(tensor), self._arrays.node_of(tensor) if self._graphs else None]

    def _of_node(self, node: Any) -> list[Any]:
        earlier = [other for other, _ in node.next_functions]
        return [*(tensor for _, tensor in self.saved(node)), *attributes_of(node).values(), *earlier]

    def saved(self, node: Any) -> Iterator[tuple[str, Any]]:
        """Never through `_saved_*`, which reruns a checkpointed forward and raises after in-place changes."""
        key = id(type(node))
        if key not in self._saved_names:
            self._saved_names[key] = [name for name in dir(type(node)) if name.startswith("_raw_saved_")]
        for name in self._saved_names[key]:
            try:
                raw = getattr(node, name)
                tensors = [one.data for one in (raw if type(raw) is tuple else (raw,))]
            except (RuntimeError, AttributeError):  # backward has freed them, or this torch cannot show them
                continue
            yield from ((name.removeprefix("_raw_saved_"), tensor) for tensor in tensors)


def last_items(container: Any, most: int = MOST_ITEMS) -> list[Any]:
    """The newest first."""
    base, most = container_type(container), min(most, MOST_ITEMS)
    items = dict.values(container) if base is dict else container
    if base in (list, tuple):
        return _native.slice_of(container, -most, sys.maxsize)[::-1] if most > 0 else []
    try:
        order = base.__iter__ if base in (set, frozenset) else reversed if base is dict else base.__reversed__
        return list(islice(order(items), most))
    except RuntimeError:  # another thread changed it
        return []


def _public_values(owner: Any) -> list[Any]:
    return [value for name, value in list(attributes_of(owner).items()) if name[:2] != "__"]


def _of_class(kind: type) -> list[Any]:
    module = attributes_of(kind).get("__module__")
    return _public_values(kind) if is_users_name(module) else []


def _of_function(function: Any) -> list[Any]:
    return [function.__closure__, function.__defaults__, function.__kwdefaults__]


def _named_parts(value: Any) -> dict[str, Any]:
    parts = {}
    for base in type.mro(type(value)):
        for name, slot in vars(base).items():
            if type(slot) is _SLOT and name not in ("__globals__", "__builtins__"):
                try:
                    parts[name] = slot.__get__(value)
                except AttributeError:  # an empty slot
                    continue
    if type(value) is _FUNCTION:
        parts |= {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
    attributes = attributes_of(value)
    return parts | {"__dict__": attributes} | attributes


def follow(arrays: Arrays, value: Any, steps: list[Step]) -> Any:
    """Where these steps lead now, or None."""
    for how, key in steps:
        base = container_type(value)
        try:
            if how == "item" and base in (list, tuple):
                value = _native.slice_of(value, key, key + 1 or sys.maxsize)[0]
            elif how == "item":
                value = dict.get(value, key) if base is dict else base.__getitem__(value, key)
            elif how == "child":
                value = Children(arrays, graphs=False)(value)[key] if key >= 0 else None
            elif key == "__dict__":
                value = attributes_of(value)
            elif arrays.kind(value) is TENSOR:
                value = arrays.gradient_of(value) if key == "grad" else arrays.node_of(value)
            else:
                value = (found if key in (found := attributes_of(value)) else _named_parts(value))[key]
        except (AttributeError, LookupError, TypeError):
            return None
    return value

"""A capped, breadth-first search from the program's variables, through objects and autograd graphs."""

from __future__ import annotations

import gc
import sys
from _collections import deque  # type: ignore[import-not-found]
from itertools import islice, pairwise

from proflens.recorder.probes.explainer.arrays import ARRAY, TENSOR, Arrays, loaded
from proflens.recorder.probes.explainer.ownership import item_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType
    from typing import Any

    from proflens.recorder._native import _Frame

    # A frame's address, or 0 for a global; its code or its module's name; and the variable.
    Origin = tuple[int, CodeType | str, str]
    Step = tuple[str, Any]  # "attribute", "item" or "child", and its name, key or position

_MOST_ITEMS = 2000  # of one container, from its end
_SEQUENCES = (list, tuple, deque)
_CONTAINERS = (dict, *_SEQUENCES, set, frozenset)
_FUNCTION, _MODULE, _SLOT = type(lambda: None), type(sys), type(type(lambda: None).__globals__)  # type: ignore[attr-defined]
_LEAVES = {
    int,
    float,
    bool,
    complex,
    type(None),
    type(len),
    type((lambda: None).__code__),
    type(sys._getframe()),
}


def device_name(gpu: int) -> str:
    return "cpu" if gpu < 0 else f"cuda:{gpu}"


def roots_of(frames: list[_Frame]) -> list[tuple[Origin, Any]]:
    roots: list[tuple[Origin, Any]] = [
        ((address, code, name), value)
        for address, code, *_, variables in frames
        for name, value, _ in variables
    ]
    for names in {id(frame[4]): frame[4] for frame in frames}.values():
        roots += [((0, names.get("__name__", ""), name), value) for name, value in list(names.items())]
    return [root for root in roots if type(root[0][2]) is str and not root[0][2].startswith("__")]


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


def _is_users(module: object) -> bool:
    file = attributes_of(module).get("__file__")
    if type(file) is not str:
        return module is sys.modules.get("__main__")
    library = attributes_of(sys.modules["os"])["__file__"].removesuffix("os.py")
    return not (file.startswith(library) or "-packages/" in file or "/proflens/__init__" in file)


class Children:
    """What an object refers to. It runs no code of the program's, and leaves out libraries' modules."""

    def __init__(self, arrays: Arrays, *, graphs: bool) -> None:
        self._arrays, self._graphs = arrays, graphs
        self._readers: dict[int, Callable[[Any], list[Any]]] = {}
        self._saved_names: dict[int, list[str]] = {}

    def __call__(self, value: Any) -> list[Any]:
        key = id(type(value))
        if key not in self._readers:
            self._readers[key] = self._reader_for(value)
        return self._readers[key](value)

    def _reader_for(self, value: Any) -> Callable[[Any], list[Any]]:
        kind, base = type(value), container_type(value)
        if base:
            return lambda container: _last_items(base, container)
        if self._arrays.kind(value) is TENSOR:
            return self._of_tensor
        if issubclass(kind, _MODULE):
            return lambda module: _public_values(module) if _is_users(module) else []
        if issubclass(kind, type):
            return _of_class
        if str(attributes_of(kind).get("__module__")).startswith("proflens."):
            return lambda own: []
        if kind is _FUNCTION:
            return _of_function
        if self._arrays.torch and is_node(value):
            return self._of_node if self._graphs else lambda node: []
        return gc.get_referents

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


def _last_items(base: Any, container: Any) -> list[Any]:
    items = dict.values(container) if base is dict else container
    if base is tuple:
        return list(tuple.__getitem__(container, slice(-_MOST_ITEMS, None)))
    try:
        order = base.__iter__ if base in (set, frozenset) else reversed if base is dict else base.__reversed__
        return list(islice(order(items), _MOST_ITEMS))
    except RuntimeError:  # another thread changed it
        return []


def _public_values(owner: Any) -> list[Any]:
    return [value for name, value in list(attributes_of(owner).items()) if name[:2] != "__"]


def _of_class(kind: type) -> list[Any]:
    module = attributes_of(kind).get("__module__")
    is_users = type(module) is str and (module == "__main__" or _is_users(sys.modules.get(module)))
    return _public_values(kind) if is_users else []


def _of_function(function: Any) -> list[Any]:
    return [function.__closure__, function.__defaults__, function.__kwdefaults__]


class Walk:
    """`values` are the objects met so far, and `parents` the position of the one that led to each."""

    def __init__(self, arrays: Arrays, roots: list[tuple[Origin, Any]], limit: int, *, graphs: bool) -> None:
        self.arrays, self.children, self._limit = arrays, Children(arrays, graphs=graphs), limit
        self.values: list[Any] = []
        self.parents: list[int] = []
        self.origins: list[Origin] = []
        self.capped = False
        self._seen: set[int] = set()
        self._steps: dict[int, dict[int, Step]] = {}
        for origin, value in roots:
            if self._meet(value, -1):
                self.origins.append(origin)

    def _meet(self, value: Any, parent: int) -> bool:
        kind = type(value)
        if (type(kind) is type and kind in _LEAVES) or id(value) in self._seen:
            return False
        if kind is str and len(value) < 4096:
            return False
        self._seen.add(id(value))
        self.values.append(value)
        self.parents.append(parent)
        return True

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        examined = 0
        for index, value in enumerate(self.values):
            yield index, value
            if examined < self._limit:
                for child in (children := self.children(value)):
                    self._meet(child, index)
                examined += len(children) // 8 + 1
            else:
                self.capped = True
            if index >= self._limit:
                self.capped = True
                return

    def find(self, addresses: set[int]) -> dict[int, int]:
        """The position of the nearest object that uses each of these blocks."""
        found: dict[int, int] = {}
        for index, value in self:
            if self.arrays.kind(value) and (address := self.arrays.address(value)) in addresses:
                found.setdefault(address, index)
                if len(found) == len(addresses):
                    break
        return found

    def path(self, index: int) -> list[int]:
        """From a variable down to this object."""
        path = [index]
        while self.parents[path[-1]] >= 0:
            path.append(self.parents[path[-1]])
        return path[::-1]

    def step(self, index: int) -> Step:
        """How its parent leads to it."""
        parent = self.parents[index]
        if parent not in self._steps:
            self._steps[parent] = {id(child): step for step, child in self._steps_from(self.values[parent])}
        return self._steps[parent].get(id(self.values[index]), ("child", -1))

    def _steps_from(self, value: Any) -> Iterator[tuple[Step, Any]]:
        """The better descriptions of a child come later."""
        if self.arrays.kind(value) is TENSOR:
            yield from zip(
                (("attribute", "grad"), ("attribute", "grad_fn")), self.children(value), strict=True
            )
            return
        yield from ((("child", position), child) for position, child in enumerate(self.children(value)))
        base = container_type(value)
        if base is dict:
            last = islice(reversed(dict.items(value)), _MOST_ITEMS)
            yield from [(("item", key), child) for key, child in last if type(key) in (str, int)]
        elif base in _SEQUENCES:
            first = max(base.__len__(value) - _MOST_ITEMS, 0)
            last = islice(enumerate(base.__iter__(value)), first, None)
            yield from [(("item", position), child) for position, child in last]
        elif not base:
            yield from ((("attribute", name), child) for name, child in _named_parts(value).items())

    def text(self, index: int, any_item_of: int = -1) -> str:
        """The path as an expression. What follows the object at `any_item_of` is written as `[*]`."""
        path = self.path(index)
        text, in_attributes = self.origins[path[0]][2], False
        for parent, child in pairwise(path):
            if self.arrays.torch and is_node(self.values[parent]):
                return f"{text} > {self._graph_text(path[path.index(parent) :])}"
            how, key = self.step(child)
            if parent == any_item_of and length_of(self.values[parent]) is not None:
                text += "[*]"
            elif how == "attribute" and key in ("__dict__", "_modules", "_parameters", "_buffers"):
                in_attributes = True  # torch's modules show these three as attributes too
                continue
            elif how == "item" and in_attributes and type(key) is str:
                if key in ("_modules", "_parameters", "_buffers"):
                    continue
                text += f"[{key}]" if key.isdecimal() else f".{key}"
            elif how == "attribute":
                text += f".{key}"
            elif length_of(self.values[parent]) is not None:
                text += item_text(key if how == "item" else None)
            in_attributes = False
        return text

    def _graph_text(self, path: list[int]) -> str:
        last = max(position for position, index in enumerate(path[:-1]) if is_node(self.values[index]))
        node, held = self.values[path[last]], self.values[path[last + 1]]
        places = [f"saved {name}" for name, tensor in self.children.saved(node) if tensor is held]
        places += [f"ctx.{name}" for name, value in attributes_of(node).items() if value is held]
        return " > ".join([type(node).__name__, *places[:1]])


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
            if how == "item":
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


def is_model_part(value: object) -> bool:
    kinds = (loaded("torch.nn", "Module"), loaded("torch.nn", "Parameter"))
    return any(kind and type.__subclasscheck__(kind, type(value)) for kind in kinds)


def is_partial_view(arrays: Arrays, value: Any, size: int) -> bool:
    return arrays.kind(value) in (TENSOR, ARRAY) and 0 < arrays.layout(value)[0] <= size / 2

"""Finds what holds growing memory: a container that gets longer, or a tensor whose graph does."""

from __future__ import annotations

from _collections import deque  # type: ignore[import-not-found]
from itertools import pairwise

from proflens.recorder.probes.memory_inspector import heap, references
from proflens.recorder.probes.memory_inspector.arrays import ARRAY, TENSOR, Arrays, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder._native import Session

_BOUNDS = (
    "maxsize",
    "max_size",
    "_Cache__maxsize",
    "capacity",
    "maxlen",
    "max_len",
    "max_entries",
    "max_items",
)


class Holder:
    """The way to an object, never the object.

    `library` is the module that it begins in, unless that is the user's. If it begins at a variable of a
    `function` there, `owner` is that variable's class.
    """

    def __init__(self, walk: heap.Walk, index: int, held: int | None = None) -> None:
        path = walk.path(index)
        self.origin, self.steps = walk.origins[path[0]], [walk.step(step) for step in path[1:]]
        self.text = walk.text(index)
        self.path = self.text if held is None else walk.text(held, any_item_of=index)
        length = references.length_of(walk.values[index]) or 0
        bounds = (_bound_of(walk.values[step]) for step in path[:-4:-1])
        self.bound = next((bound for bound in bounds if bound and bound >= length - 1), None)
        self.library = walk.library_of(self.origin)
        scope, root = self.origin[1], walk.values[path[0]]
        self.function = None if isinstance(scope, str) or not self.library else scope.co_qualname
        self.owner = type.__dict__["__name__"].__get__(type(root)) if self.function and path[1:] else None
        self.graph = self.view = self.of_model = False
        self.retaining_line = self.allocating_line = 0

    def state(self, session: Session, arrays: Arrays) -> int | None:
        """A number that changes when it takes more. None while it is out of reach."""
        address, scope, name = self.origin
        root = loaded(scope, name) if isinstance(scope, str) else session.frame_variable(address, scope, name)
        value = references.follow(arrays, root, self.steps)
        if arrays.kind(value) is TENSOR and (node := arrays.node_of(value)) is not None:
            return int(node._sequence_nr())
        if type(value) in (bytes, bytearray, str):
            return len(value)
        if arrays.kind(value) in (TENSOR, ARRAY):
            return arrays.layout(value)[0]
        length = references.length_of(value)
        # A short container or a plain object is a link of a chain, which grows by a new head.
        return (
            None
            if value is None
            else length
            if length is not None and type(value) is not tuple
            else id(value)
        )


def _bound_of(value: Any) -> int | None:
    if issubclass(type(value), deque):
        return deque.maxlen.__get__(value)  # type: ignore[no-any-return]
    if type(value) is loaded("_functools", "_lru_cache_wrapper"):
        return value.cache_info().maxsize  # type: ignore[no-any-return]
    attributes = {} if issubclass(type(value), type) else references.attributes_of(value)
    bounds = (attributes.get(name, attributes.get(f"_{name}")) for name in _BOUNDS)
    return next((bound for bound in bounds if type(bound) is int), None)


def holder_of_blocks(walk: heap.Walk, found: list[int], size: int, *, resized: bool) -> Holder:
    """`found` are the objects that use the blocks of one line, oldest first; `size` is a typical block's."""
    branches: dict[int, set[int]] = {}
    paths = [_before_graph(walk, walk.path(index)) for index in found]
    for path in paths:
        for parent, child in pairwise(path):
            branches.setdefault(parent, set()).add(child)
    typical = (len(found) - 1) // 2
    path, whole = paths[typical], walk.path(found[typical])
    lengths = {index: references.length_of(walk.values[index]) or 0 for index in path}
    holder = max(path, key=lambda index: (len(branches.get(index, ())), lengths[index]))
    if resized:
        holder = path[-1]
    elif len(branches.get(holder, ())) < 3 and lengths[holder] < 3:  # a chain, which is held by its head
        holder = path[-1] if path != whole else path[0]
    result = Holder(walk, holder, found[typical])
    result.graph = path != whole
    result.view = not result.graph and _is_partial_view(walk.arrays, walk.values[found[typical]], size)
    result.of_model = any(is_model_part(walk.values[index]) for index in path[path.index(holder) + 1 :])
    return result


def _before_graph(walk: heap.Walk, path: list[int]) -> list[int]:
    nodes = (
        at for at, index in enumerate(path) if walk.arrays.torch and references.is_node(walk.values[index])
    )
    return path[: max(next(nodes, len(path)), 1)]


def is_model_part(value: object) -> bool:
    kinds = (loaded("torch.nn", "Module"), loaded("torch.nn", "Parameter"))
    return any(kind and type.__subclasscheck__(kind, type(value)) for kind in kinds)


def _is_partial_view(arrays: Arrays, value: Any, size: int) -> bool:
    return 0 < arrays.layout(value)[0] <= size / 2

"""Finds what holds growing memory: a container that gets longer, or a tensor whose graph does."""

from __future__ import annotations

import sys
from _collections import deque  # type: ignore[import-not-found]
from itertools import pairwise

from proflens.recorder.probes.memory_inspector import heap, references
from proflens.recorder.probes.memory_inspector.arrays import ARRAY, TENSOR, Arrays, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder._native import Session

    Sizes = dict[int | str, tuple[int, int]]  # see `sizes_in`

_NODE_BYTES = 400  # roughly, with its metadata
_MOST_CARRIED = 32
_LONGEST_CHAIN = 20_000
_MOST_PARTS = 1000


class Holder:
    """The way to an object, never the object."""

    def __init__(self, walk: heap.Walk, index: int, held: int | None = None) -> None:
        path = walk.path(index)
        self.origin, self.steps = walk.origins[path[0]], [walk.step(step) for step in path[1:]]
        self.text = walk.text(index)
        self.path = self.text if held is None else walk.text(held, any_item_of=index)
        self.bound = next(filter(None, (_bound_of(walk.values[step]) for step in path[:-3:-1])), None)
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
    if type(value) is loaded("queue", "Queue"):
        return value.maxsize or None
    return None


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
    result.of_model = any(_is_model_part(walk.values[index]) for index in path[path.index(holder) + 1 :])
    return result


def _before_graph(walk: heap.Walk, path: list[int]) -> list[int]:
    nodes = (
        at for at, index in enumerate(path) if walk.arrays.torch and references.is_node(walk.values[index])
    )
    return path[: max(next(nodes, len(path)), 1)]


def sizes_in(walk: heap.Walk) -> tuple[Sizes, dict[int | str, int]]:
    """What could grow, and the position of each.

    A container is known by its id, and has its length. A tensor is known by its path, since each step may
    make a new one, and has the length and the oldest node of its graph.
    """
    sizes: Sizes = {}
    positions: dict[int | str, int] = {}
    carried = 0
    for index, value in walk:
        if length := references.length_of(value):
            sizes[id(value)], positions[id(value)] = (length, 0), index
        elif walk.arrays.kind(value) is TENSOR and carried < _MOST_CARRIED:
            parent = walk.parents[index]
            in_a_list = parent >= 0 and references.container_type(walk.values[parent]) in (list, deque)
            if not in_a_list and (node := walk.arrays.node_of(value)) is not None:
                carried += 1
                sizes[walk.text(index)], positions[walk.text(index)] = _oldest_chain(node), index
    return sizes, positions


def _oldest_chain(node: Any) -> tuple[int, int]:
    """Always taking the older input leads through every step that a carried tensor has seen."""
    length = 1
    while length < _LONGEST_CHAIN:
        inputs = [other for other, _ in node.next_functions if other is not None and other.next_functions]
        if not inputs:
            break
        node, length = min(inputs, key=lambda other: other._sequence_nr()), length + 1
    return length, node._sequence_nr()


def holder_of_objects(walk: heap.Walk, before: Sizes, passes: int, gained: float) -> Holder | None:
    """What has grown since `before`, if it can account for a fair part of the bytes gained."""
    sizes, positions = sizes_in(walk)
    best, most = None, gained / 16
    for key, (length, oldest) in sizes.items():
        old_length, old_oldest = before.get(key, (length, oldest))
        if length <= old_length or oldest != old_oldest:
            continue
        value = walk.values[positions[key]]
        if isinstance(key, str):
            # One chain is a small part of each step's graph, so it is given the benefit of the doubt.
            weight, graph = (gained if length - old_length >= passes else 0), True
        else:
            newest = walk.children(value)[-1 if type(value) is tuple else 0]
            each, graph = _weight(walk, newest)
            weight = (length - old_length) * each
        if weight > most:
            best, most = Holder(walk, positions[key]), weight
            best.graph = graph
            best.path += ("" if isinstance(key, str) else "[*]") + (".grad_fn" if graph else "")
            best.of_model = not isinstance(key, str) and _is_model_part(newest)
    return best


def _weight(walk: heap.Walk, item: Any) -> tuple[int, bool]:
    """Roughly the bytes of an item with its parts, and whether a graph is among them."""
    parts, seen, size, graph = [item], {id(item)}, 0, False
    for _, part in zip(range(_MOST_PARTS), parts, strict=False):
        kind, base = walk.arrays.kind(part), references.container_type(part)
        if kind is TENSOR:
            node = walk.arrays.node_of(part)
            size += _NODE_BYTES * (1 + (4 * _oldest_chain(node)[0] if node is not None else 0))
            graph |= node is not None
        elif kind is ARRAY:
            size += walk.arrays.array.__sizeof__(part)
        elif not issubclass(type(part), (type, type(sys))):
            plain: Any = base or (type(part) if type(part) in (str, bytes, bytearray) else object)
            size += plain.__sizeof__(part) + 16
            fresh = {id(child): child for child in walk.children(part) if id(child) not in seen}
            seen.update(fresh)
            parts += fresh.values()
    return size, graph


def _is_model_part(value: object) -> bool:
    kinds = (loaded("torch.nn", "Module"), loaded("torch.nn", "Parameter"))
    return any(kind and type.__subclasscheck__(kind, type(value)) for kind in kinds)


def _is_partial_view(arrays: Arrays, value: Any, size: int) -> bool:
    return arrays.kind(value) in (TENSOR, ARRAY) and 0 < arrays.layout(value)[0] <= size / 2

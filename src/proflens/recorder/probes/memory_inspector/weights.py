"""How many bytes each item of a container keeps alive, from a few of them."""

from __future__ import annotations

from itertools import islice

from proflens.recorder.probes.memory_inspector import references
from proflens.recorder.probes.memory_inspector.arrays import TENSOR, Arrays, loaded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder._native import Session

_NODE_BYTES = 400  # roughly, with its metadata
_LONGEST_CHAIN = 20_000
_WEIGHED, _COMPARED = 8, 2  # items


def per_item(session: Session, arrays: Arrays, container: Any, newest: int) -> tuple[float, bool]:
    """Of the newest so many, and whether they hold graphs. What other items hold too is not theirs."""
    items = references.last_items(container, max(newest, _WEIGHED) + _COMPARED)
    weighed = max(min(len(items) - _COMPARED, _WEIGHED), 1)
    # An odd step meets every kind of item where two or four take turns.
    chosen = slice(0, max(len(items) - _COMPARED, 1), max((len(items) - _COMPARED) // weighed - 1, 0) | 1)
    own, others = items[chosen][:weighed], items[max(len(items) - _COMPARED, 1) :]
    keys = list(islice(reversed(dict.keys(container)), len(own))) if issubclass(type(container), dict) else []
    size, opaque = session.weigh(container, own + keys, others)
    graph = False
    for value in opaque:
        if arrays.kind(value) is TENSOR:
            node = arrays.node_of(value)
            size += _NODE_BYTES * (1 + (4 * oldest_chain(node)[0] if node is not None else 0))
            graph |= node is not None
        else:
            size += hidden_bytes(session, value)
    return size / max(len(own), 1) + (40 if keys else 8), graph


def may_ask_polars(session: Session) -> bool:
    """Another thread that is inside it may hold a frame's lock while it waits for the GIL, which we have."""
    modules = (names.get("__name__") for names in session.globals_of_other_threads())
    return not any(type(module) is str and module.startswith("polars.") for module in modules)


def hidden_bytes(session: Session, value: Any) -> int:
    """What an extension's object says that it has, outside any allocator that is hooked."""
    kind = type(value)
    if kind is loaded("mmap", "mmap"):
        return 0 if value.closed else len(value)
    if type(kind) is type and kind.__name__ in ("PyDataFrame", "PySeries") and "estimated_size" in vars(kind):
        return int(value.estimated_size()) if may_ask_polars(session) else 0
    return 0


def oldest_chain(node: Any) -> tuple[int, int]:
    """Always taking the older input leads through every step that a carried tensor has seen."""
    length = 1
    while length < _LONGEST_CHAIN:
        inputs = [other for other, _ in node.next_functions if other is not None and other.next_functions]
        if not inputs:
            break
        node, length = min(inputs, key=lambda other: other._sequence_nr()), length + 1
    return length, node._sequence_nr()

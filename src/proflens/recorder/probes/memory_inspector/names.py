"""Names the blocks that are no variable's own, such as a model's weights, by the path that leads to them."""

from __future__ import annotations

from proflens.recorder.probes.memory_inspector.arrays import Arrays, loaded
from proflens.recorder.probes.memory_inspector.heap import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder._native import Session

    Naming = tuple[int, str, str, tuple[int, ...]]

_SEARCHED_OBJECTS = 10_000


def name_by_search(session: Session, sizes: dict[int, int]) -> None:
    """`sizes` has the blocks, by address."""
    with Arrays() as arrays:
        walk = Walk(session, arrays, _SEARCHED_OBJECTS, graphs=False)
        found = walk.find(set(sizes))
        session.name_blocks([_path_naming(walk, found[key], key, sizes[key]) for key in found])


def _path_naming(walk: Walk, index: int, address: int, size: int) -> Naming:
    """A data frame is named as a whole: its inner arrays are private, and transposed."""
    for step in walk.path(index):
        if _is_data_frame(walk.values[step]):
            return address, walk.text(step), "", ()
    return address, walk.text(index), *_whole_layout(walk.arrays, walk.values[index], size)


def _is_data_frame(value: object) -> bool:
    kinds = filter(None, (loaded("pandas", name) for name in ("DataFrame", "Series", "Index")))
    return issubclass(type(value), tuple(kinds))


def _whole_layout(arrays: Arrays, value: Any, size: int) -> tuple[str, tuple[int, ...]]:
    """A view's own shape would misdescribe its block. A GPU's allocator rounds sizes up."""
    covered, dtype, shape = arrays.layout(value)
    if covered and not size / 2 < covered <= size:
        covered, dtype, shape = arrays.layout(arrays.bases(value)[-1])
    return (dtype, shape) if size / 2 < covered <= size else ("", ())

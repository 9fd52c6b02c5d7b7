"""Names the blocks that are no variable's own, such as a model's weights, by the path that leads to them.

On the way it notes those that only small views keep alive.
"""

from __future__ import annotations

from proflens.recorder import _native
from proflens.recorder.probes.memory_inspector.arrays import ARRAY, TENSOR, Arrays, is_data_frame
from proflens.recorder.probes.memory_inspector.heap import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder.context import Context

    Naming = tuple[int, str, str, tuple[int, ...]]

_SEARCHED_OBJECTS = 10_000
_SLIVER = 1 / 4  # of a block
_WORTH_PINNING = 1 << 20
_MOST_PINS, _MOST_REMEMBERED = 200, 4096


class Namer:
    def __init__(self, context: Context) -> None:
        self._context, self._session = context, context.session
        self._pins: dict[int, dict[str, Any]] = {}  # by the block's address
        self._named: dict[str, int] = {}

    def name(self, sizes: dict[int, int]) -> None:
        """`sizes` has the blocks, by address."""
        with Arrays() as arrays:
            walk = Walk(self._session, arrays, _SEARCHED_OBJECTS, graphs=False)
            found = walk.find(set(sizes))
            namings = [_path_naming(walk, found[key], key, sizes[key]) for key in found]
            self._session.name_blocks([*self._taken_back(walk, found, namings), *namings])
            viewed = {
                address: name
                for address, name, _, _ in namings
                if _is_sliver(arrays, walk.values[found[address]], sizes[address])
            }
            if viewed:
                self._note_pins(walk, viewed, sizes)

    def _taken_back(self, walk: Walk, found: dict[int, int], namings: list[Naming]) -> list[Naming]:
        """A path that now leads to another block no longer leads to the one that had that name."""
        stale: list[Naming] = []
        for address, name, _, _ in namings:
            is_of_one = "[...]" not in name and not any(
                is_data_frame(walk.values[i]) for i in walk.path(found[address])
            )
            if is_of_one and len(self._named) < _MOST_REMEMBERED:
                if (before := self._named.get(name, address)) not in found:
                    stale.append((before, "", "", ()))
                self._named[name] = address
        return stale

    def _note_pins(self, walk: Walk, names: dict[int, str], sizes: dict[int, int]) -> None:
        views: dict[int, list[Any]] = {address: [] for address in names}
        for value in walk.values:
            if walk.arrays.kind(value) in (TENSOR, ARRAY):
                views.get(walk.arrays.address(value), []).append(value)
        for address, own in views.items():
            used = sum(walk.arrays.layout(view)[0] for view in own)
            if used <= sizes[address] * _SLIVER and _native.are_sole_users(own):
                self._pins[address] = {"name": names[address], "bytes": sizes[address], "used": used}
        self._pins = dict(list(self._pins.items())[-_MOST_PINS:])
        self._context.add_rows("pins", list(self._pins.values()))


def _is_sliver(arrays: Arrays, value: Any, size: int) -> bool:
    return size >= _WORTH_PINNING and 0 < arrays.layout(value)[0] <= size * _SLIVER


def _path_naming(walk: Walk, index: int, address: int, size: int) -> Naming:
    """A data frame's inner arrays are private, and transposed."""
    if any(is_data_frame(walk.values[step]) for step in walk.path(index)):
        return address, walk.text(index), "", ()
    return address, walk.text(index), *_whole_layout(walk.arrays, walk.values[index], size)


def _whole_layout(arrays: Arrays, value: Any, size: int) -> tuple[str, tuple[int, ...]]:
    """A view's own shape would misdescribe its block. A GPU's allocator rounds sizes up."""
    covered, dtype, shape = arrays.layout(value)
    if covered and not size / 2 < covered <= size:
        covered, dtype, shape = arrays.layout(arrays.bases(value)[-1])
    return (dtype, shape) if size / 2 < covered <= size else ("", ())

"""Names the large blocks, and keeps the evidence for savings: how high memory rose while which
variables were the sole owners of which blocks. Whether those variables were dead is for the reader."""

from __future__ import annotations

import time

from proflens.base import notices
from proflens.recorder.probes import device_name
from proflens.recorder.probes.memory_inspector import ownership
from proflens.recorder.probes.memory_inspector.arrays import TENSOR, Arrays, loaded
from proflens.recorder.probes.memory_inspector.heap import Walk, roots_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder._native import _Block, _Frame
    from proflens.recorder.context import Context
    from proflens.recorder.probes.memory_inspector.ownership import Held, Variable

    Owned = tuple[tuple[Variable, ...], int]  # the sole owners of a block, and its bytes
    Naming = tuple[int, str, str, tuple[int, ...]]

_OPTIMIZED = 0x01  # of co_flags
_MOST_OWNED = 48
_MOST_HIGHS = 128
_NAMING_OBJECTS = 10_000
_NAMING_BLOCKS = 1000
_WORTH_NAMING = 2**20
_NAMING_ALLOWANCE, _NAMING_SHARE = 0.015, 0.002  # seconds, and a share of the run


class _Highs:
    """One device's highest level for each set of owned blocks, with the line that reached it."""

    def __init__(self) -> None:
        self.levels: dict[tuple[Owned, ...], tuple[int, int]] = {}
        self.bound = 0  # releasing every owned block would still leave a peak this high

    def add(self, owned: tuple[Owned, ...], level: int, line: int) -> None:
        if level < self.bound or level <= self.levels.get(owned, (-1, 0))[0]:
            return
        self.levels[owned] = level, line
        self.bound = max(self.bound, level - sum(size for _, size in owned))
        if len(self.levels) > _MOST_HIGHS:
            # The lower half counts as if nothing were owned there, which can only promise less.
            ordered = sorted(self.levels.items(), key=lambda item: item[1])
            self.levels = dict(ordered[_MOST_HIGHS // 2 :])
            self.add((), *ordered[_MOST_HIGHS // 2 - 1][1])


class PeakLooks:
    def __init__(self, context: Context) -> None:
        self._context, self._session = context, context.session
        self._highs: dict[int, _Highs] = {}
        self._owned: dict[int, tuple[int, Owned]] = {}  # by address, with the device
        self._complete = True  # no stretch has been lost to an interruption
        self._torch_checked = False
        self._shared_reference: int | None = None
        self._named: dict[int, int] = {}  # the serial of each block that a variable names, by address
        self._named_up_to = 0  # the newest block that has been searched for
        self._naming_time, self._start = 0.0, time.monotonic()

    def look(self) -> None:
        with Arrays() as arrays:
            self._turn(self._inspect(arrays))
            if self._naming_time < _NAMING_ALLOWANCE + _NAMING_SHARE * (time.monotonic() - self._start):
                self._name_by_search(arrays)

    def _inspect(self, arrays: Arrays) -> dict[int, tuple[int, Owned]]:
        users = _holdings(arrays, self._session.running_frames()).by_address()
        blocks = sorted(self._session.find_blocks(list(users)), key=lambda block: -block[2])
        self._session.name_blocks([_naming(arrays, users[block[0]], block[2]) for block in blocks])
        self._forget_names(blocks)
        owned = {}
        for address, device, size, _ in blocks[:_MOST_OWNED]:
            if not self._torch_checked and arrays.kind(users[address][0].value) is TENSOR:
                self._check_torch()
            if owners := ownership.sole_owners(arrays, users[address], self._shared_reference):
                owned[address] = device, (tuple(owners), size)
        return owned

    def _forget_names(self, still_named: list[_Block]) -> None:
        """A block that has left its variable has another holder now, which a search may find."""
        before, self._named = self._named, {block[0]: block[3] for block in still_named}
        left = self._session.find_blocks([address for address in before if address not in self._named])
        if left := [block for block in left if block[3] == before[block[0]]]:
            self._session.name_blocks([(block[0], "", "", ()) for block in left])
            self._named_up_to = min(self._named_up_to, *(block[3] - 1 for block in left))

    def _check_torch(self) -> None:
        self._shared_reference, self._torch_checked = ownership.check_torch(), True
        if self._shared_reference is None:
            self._context.notice(notices.NO_TENSOR_SAVINGS())

    def _turn(self, owned: dict[int, tuple[int, Owned]]) -> None:
        complete, self._complete = self._complete, False
        for device, level, line, freed in self._session.turn_stretch(list(owned)):
            alive = tuple(block for where, block in self._owned.values() if where == device)
            self._highs.setdefault(device, _Highs()).add(alive, level, line)
            self._owned.pop(freed, None)
        self._owned, self._complete = owned, complete
        for device, highs in self._highs.items():
            self._session.bound_peak(device, highs.bound)

    def _name_by_search(self, arrays: Arrays) -> None:
        """For blocks that are no variable's own, such as a model's weights. Each is searched for once."""
        start = time.thread_time()
        blocks = self._session.blocks_born_after(self._named_up_to, 0, _NAMING_BLOCKS)
        sizes = {address: size for address, _, size, _ in blocks}
        if sum(sizes.values()) >= _WORTH_NAMING:
            self._named_up_to = blocks[0][3]
            walk = Walk(arrays, roots_of(self._session.running_frames()), _NAMING_OBJECTS, graphs=False)
            found = walk.find(set(sizes))
            self._session.name_blocks([_path_naming(walk, found[key], key, sizes[key]) for key in found])
        self._naming_time += time.thread_time() - start

    def report(self) -> None:
        self._turn({})
        rows = [
            {"device": device_name(device), "bytes": level, "owned": [_owned_row(block) for block in owned]}
            | dict(zip(("file", "line"), self._session.place_of_line(line), strict=True))
            for device, highs in self._highs.items()
            if self._complete and any(highs.levels)
            for owned, (level, line) in highs.levels.items()
            if level >= highs.bound
        ]
        self._context.add_rows("highs", rows)


def _holdings(arrays: Arrays, frames: list[_Frame]) -> ownership.Holdings:
    """Empties `frames`, whose references would otherwise be among those that are counted."""
    holdings = ownership.Holdings(arrays)
    # A finalizer runs in the middle of an assignment, when its target has a value that the line cannot see.
    settled = all(code.co_name != "__del__" for _, code, *_ in frames)
    for _, code, file, line, names, variables in frames:
        is_script = names.get("__name__") == "__main__" and names.get("__file__") == code.co_filename
        editable = settled and (code.co_flags & _OPTIMIZED or is_script)
        for name, value, hold in variables:
            variable = (
                (file, code.co_firstlineno, code.co_name, line, name) if editable and hold >= 0 else None
            )
            holdings.add(value, name, variable, max(hold, 0))
    frames.clear()
    return holdings


def _naming(arrays: Arrays, users: list[Held], size: int) -> Naming:
    best = users[0]
    if len(users) > 1:
        best = max(
            users, key=lambda held: (arrays.layout(held.value)[0] == size, not held.name.endswith("]"))
        )
    return best.address, best.name, *_whole_layout(arrays, best.value, size)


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


def _owned_row(block: Owned) -> dict[str, Any]:
    keys = ("file", "function_line", "function", "line", "name")
    return {"bytes": block[1], "variables": [dict(zip(keys, variable, strict=True)) for variable in block[0]]}

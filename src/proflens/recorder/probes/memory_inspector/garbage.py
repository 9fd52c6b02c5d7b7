"""Blocks that nothing can reach any more, but that a reference cycle keeps until the collector runs."""

from __future__ import annotations

from proflens.recorder import _native
from proflens.recorder.probes import device_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder._native import _Block
    from proflens.recorder.context import Context

_MOST_BLOCKS = 4096


class GarbageFinder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.most = 0  # bytes, at one look

    def look(self) -> None:
        self.trace_back(self._context.session.blocks_born_after(0, 0, _MOST_BLOCKS))

    def trace_back(self, blocks: list[_Block]) -> tuple[list[Any], int]:
        """What leads to these blocks, and how many of them are garbage."""
        ancestors, (addresses, cycle) = _native.trace_back([], [block[0] for block in blocks])
        garbage = [block for block in blocks if block[0] in addresses]
        if (total := sum(block[2] for block in garbage)) > self.most:
            self.most = total
            self._report(garbage, [_name_of(kind) for kind in cycle])
        return ancestors, len(garbage)

    def _report(self, garbage: list[_Block], cycle: list[str]) -> None:
        rows: dict[tuple[int, int], dict[str, Any]] = {}
        for _, gpu, size, _, line in garbage:
            file, number = self._context.session.place_of_line(line)
            first = {"device": device_name(gpu), "file": file, "line": number, "cycle": cycle}
            row = rows.setdefault((gpu, line), first | {"bytes": 0, "blocks": 0})
            row["bytes"] += size
            row["blocks"] += 1
        self._context.add_rows("garbage", list(rows.values()))


def _name_of(kind: type) -> str:
    return str(type.__dict__["__name__"].__get__(kind))

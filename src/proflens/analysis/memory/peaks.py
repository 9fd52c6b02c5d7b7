"""Where memory peaked, and what was alive then."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from proflens.analysis.source import scopes
from proflens.model.rows import Block, Peak
from proflens.model.tables import Tables

_CURRENT = 0.99  # of the peak, that a killed process must have reached at its last split
_SHAPE_SHARE = 0.05  # of the peak
NEGLIGIBLE = 1e-5  # of the highest peak


def device_order(device: str) -> tuple[bool, int, str]:
    return device != "cpu", len(device), device


def highest_peaks(peaks: Iterable[Peak]) -> dict[str, Peak]:
    """For each device, that of the process which peaked highest."""
    highest: dict[str, Peak] = {}
    for peak in sorted(peaks, key=lambda peak: (device_order(peak.device), -peak.bytes)):
        highest.setdefault(peak.device, peak)
    return highest


def notable_peaks(peaks: Iterable[Peak]) -> list[Peak]:
    """The highest of each device, without the few bytes that a GPU job allocates on the CPU."""
    highest = highest_peaks(peaks).values()
    least = NEGLIGIBLE * max((peak.bytes for peak in highest), default=0)
    return [peak for peak in highest if peak.bytes >= least]


def rise_at(tables: Tables, peak: Peak) -> int | None:
    """The rise of the line in which the peak fell. A small one only topped off what others had allocated."""
    lines = (line for line in tables.lines if (line.file, line.line) == (peak.file, peak.line))
    found = (line.memory.get(peak.device) for line in lines if line.process == peak.process)
    return max((memory.rise for memory in found if memory), default=None)


def blocks_at(tables: Tables, peak: Peak) -> list[Block]:
    alive = (block for block in tables.blocks if (block.process, block.device) == (peak.process, peak.device))
    return _named_by_source(tables, sorted(alive, key=lambda block: -block.bytes))


def any_item(name: str) -> str:
    return re.sub(r"\[\d+\]", "[*]", name)


def block_groups(blocks: Iterable[Block], peak: int) -> list[list[Block]]:
    """Those of one expression and name, the largest group first. The items of one list share a name."""
    by_place = defaultdict(list)
    for block in blocks:
        name = block.name and any_item(block.name)
        by_place[block.file, block.line, name, block.expression, block.operator, block.range].append(block)
    groups = [part for group in by_place.values() for part in _large_shapes_apart(group, peak)]
    return sorted(groups, key=lambda group: -sum(block.bytes for block in group))


def group_name(group: Sequence[Block]) -> str | None:
    name = group[0].name
    return any_item(name) if name and group[1:] else name


def _large_shapes_apart(group: list[Block], peak: int) -> list[list[Block]]:
    """All that a library call allocates has one line, so only a shape can tell what a nameless block is."""
    if group[0].name not in (None, "temporary"):
        return [group]
    by_shape = defaultdict(list)
    for block in group:
        by_shape[block.dtype, block.shape].append(block)
    apart, rest = [], []
    for (_, shape), blocks in by_shape.items():
        if shape and sum(block.bytes for block in blocks) >= _SHAPE_SHARE * peak:
            apart.append(blocks)
        else:
            rest += blocks
    return [*apart, rest] if rest else apart


def _named_by_source(tables: Tables, blocks: list[Block]) -> list[Block]:
    """A block can die before a look sees its variable. `name = expression` tells, if it made only one."""
    texts = {source.file: source.text for source in tables.sources}
    made = Counter((b.file, b.line, b.expression) for b in blocks if b.name != "temporary")

    def named(block: Block) -> Block:
        if block.name or not block.expression or made[block.file, block.line, block.expression] > 1:
            return block
        names = _assigned_names(texts.get(block.file or "", ""))
        return replace(block, name=names.get((block.line or 0, "".join(block.expression.split()))))

    return list(map(named, blocks))


@lru_cache(32)
def _assigned_names(text: str) -> dict[tuple[int, str], str]:
    """By the line and the text, without spaces, of the value."""
    module, lines = scopes.parse(text), [line.encode(errors="replace") for line in text.split("\n")]
    names = {}
    for node in ast.walk(module) if module else ():
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                own = lines[value.lineno - 1 : value.end_lineno] or [b""]
                own[-1] = own[-1][: value.end_col_offset]
                written = b"".join(own)[value.col_offset :].decode(errors="replace")
                names[value.lineno, "".join(written.split())] = name
    return names


def peak_of(tables: Tables, process: int, device: str) -> Peak | None:
    return next((peak for peak in tables.peaks if (peak.process, peak.device) == (process, device)), None)


def memory_split(tables: Tables, peak: Peak) -> tuple[dict[str, int] | None, dict[str, int] | None]:
    """The bytes of each use at the peak, and each use's own maximum."""
    for split in tables.memory_splits:
        if (split.process, split.device) == (peak.process, peak.device):
            other = max(peak.bytes - sum(split.at_peak.values()), 0)
            is_current = split.peak >= _CURRENT * peak.bytes
            return split.at_peak | {"other": other} if is_current else None, dict(split.maxima)
    return None, None


def uncounted(tables: Tables, peak: Peak) -> dict[str, int]:
    """The bytes of each use that are no part of the peak, though the program had them."""
    own = (split for split in tables.memory_splits if split.process == peak.process)
    return next((dict(split.uncounted or {}) for split in own if split.device == peak.device), {})

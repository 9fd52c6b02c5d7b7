"""Gives small objects to the lines whose objects stay.

An arena is charged to the line that needed a new one. In a growing loop that is often a line that makes only
scratch, and the next pass fills the arena with what it keeps. Samples of single objects say whose those are.
"""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from proflens.model.evidence import Growth
from proflens.model.nesting import NONE, Mask, nearest, pick, sums
from proflens.model.resident import KINDS, ResidentHolders
from proflens.model.samples import Stacks
from proflens.model.streams import ABSENT, Column
from proflens.model.tables import Tables

_OBJECTS = KINDS.index("objects")
_COLUMNS = ("at_ns", "kind", "stack", "bytes", "blocks", "specimen", "unsure")


def with_kept_objects(tables: Tables) -> Tables:
    """For the tables of one process."""
    if not tables.resident_holders or not tables.stacks:
        return tables
    holders = tables.resident_holders[0]
    for growth in tables.growth:
        if growth.signal == "small" and growth.span_ns and growth.allocations:
            holders = _corrected(holders, tables.stacks[0], growth)
    return dataclasses.replace(tables, resident_holders=(holders,))


def _corrected(holders: ResidentHolders, stacks: Stacks, growth: Growth) -> ResidentHolders:
    keepers = [_of_file(stacks, file) & (stacks.line == line) for file, line, _ in growth.allocations]
    is_keeper = np.any(keepers, axis=0)
    inside = _inside_loop(stacks, growth.loop, is_keeper)
    in_loop = pick(inside, np.where(holders.stack >= 0, holders.stack, NONE), False)
    rows = np.flatnonzero((holders.kind == _OBJECTS) & in_loop)
    if not len(rows) or not all((is_line & inside).any() for is_line in keepers):
        return holders
    is_user = np.array([category == "user" for category, *_ in stacks.functions])[stacks.function]
    lines, line = np.unique(
        nearest(stacks.parent.astype(np.int32), is_user)[holders.stack[rows]], return_inverse=True
    )
    moments = np.unique(holders.at_ns)
    moment = np.searchsorted(moments, holders.at_ns[rows])
    levels = np.zeros((len(moments), len(lines)), np.int64)
    np.add.at(levels, (moment, line), holders.bytes[rows])

    kept = growth.steps * np.array([size for *_, size in growth.allocations])
    misplaced, gained = _misplaced(levels, ~is_keeper[lines], int(kept.sum()))
    lacking = np.maximum(kept - [gained[is_line[lines]].sum() for is_line in keepers], 0)
    if not lacking.any():
        return holders
    taken = (holders.bytes[rows] * (misplaced / np.maximum(levels, 1))[moment, line]).astype(np.int64)
    table = np.column_stack([getattr(holders, name) for name in _COLUMNS])
    table[rows, _COLUMNS.index("bytes")] -= taken
    added = [
        (at_ns, _OBJECTS, (is_line & inside).argmax(), int(size * share), 0, ABSENT, 0)
        for at_ns, size in zip(moments, sums(moment, taken, len(moments)), strict=True)
        for is_line, share in zip(keepers, lacking / lacking.sum(), strict=True)
    ]
    table = np.vstack([table, added])
    table = table[table[:, _COLUMNS.index("bytes")] != 0]
    table = table[np.argsort(table[:, 0], kind="stable")]
    return dataclasses.replace(holders, **dict(zip(_COLUMNS, table.T.copy(), strict=True)))


def _misplaced(levels: Column, may_be_scratch: Mask, kept: int) -> tuple[NDArray[np.float64], Column]:
    """By moment and line, as `levels` is; and what each line gained while the loop kept `kept` bytes.

    That time is counted back from the highest level. A line that gained in only one half of it has built
    something of its own.
    """
    levels = np.vstack([0 * levels[0], levels])
    total = levels.sum(axis=1)
    end = int(total.argmax())
    start = max(np.flatnonzero(total[:end] <= total[end] - kept), default=0)
    middle = start + int((2 * total[start : end + 1] >= total[start] + total[end]).argmax())
    gained = np.maximum(levels[end] - levels[start], 0)
    halves = np.minimum(levels[middle] - levels[start], levels[end] - levels[middle])
    movable = gained * (may_be_scratch & (8 * halves >= gained))
    share = np.clip((kept - gained[~may_be_scratch].sum()) / max(movable.sum(), 1), 0, 1)
    misplaced = np.clip(levels - levels[start], 0, movable) * share
    misplaced[:start] = 0
    return misplaced[1:], gained


def _of_file(stacks: Stacks, file: str) -> Mask:
    found: Mask = np.array([path == file for _, _, path, _ in stacks.functions])[stacks.function]
    return found


def _inside_loop(stacks: Stacks, head: tuple[str, int], is_keeper: Mask) -> Mask:
    """The stacks that pass through the loop's function from its head on. A keeper's stack says which."""
    parent = stacks.parent.astype(np.int32)
    first_lines = np.array([first for *_, first in stacks.functions])[stacks.function]
    may_be = _of_file(stacks, head[0]) & (first_lines <= head[1]) & (stacks.line >= head[1])
    above = nearest(parent, may_be)[is_keeper]
    is_loop = may_be & np.isin(stacks.function, stacks.function[above[above != NONE]])
    found: Mask = nearest(parent, is_loop) != NONE
    return found

"""Gives small objects to the lines whose objects stay.

An arena is charged to the line that needed a new one. In a growing loop that is often a line that makes only
scratch, and the next pass fills the arena with what it keeps. Samples of single objects say whose those are.
"""

import dataclasses

import numpy as np

from proflens.model.evidence import Growth
from proflens.model.nesting import NONE, Mask, nearest, pick
from proflens.model.resident import KINDS, ResidentHolders
from proflens.model.samples import Stacks
from proflens.model.streams import ABSENT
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
            holders = _corrected(holders, tables.stacks[0], growth, growth.span_ns)
    return dataclasses.replace(tables, resident_holders=(holders,))


def _corrected(holders: ResidentHolders, stacks: Stacks, growth: Growth, span_ns: int) -> ResidentHolders:
    is_user = np.array([category == "user" for category, *_ in stacks.functions])[stacks.function]
    origins = nearest(stacks.parent.astype(np.int32), is_user)
    stack_of_row = np.where(holders.stack >= 0, holders.stack, NONE)
    keepers = [
        (_of_file(stacks, file) & (stacks.line == line), size) for file, line, size in growth.allocations
    ]
    is_keeper = np.any([is_line for is_line, _ in keepers], axis=0)
    inside = _inside_loop(stacks, growth.loop, is_keeper)
    in_loop = (holders.kind == _OBJECTS) & pick(inside, stack_of_row, False)
    if not in_loop.any():
        return holders
    start_ns, origin = int(holders.at_ns[in_loop].min()), pick(origins, stack_of_row)
    while_it_ran = holders.stack[in_loop & (holders.at_ns <= start_ns + span_ns)]
    is_scratch = in_loop & ~pick(is_keeper, origin, False) & np.isin(holders.stack, while_it_ran)
    sizes, added = holders.bytes.copy(), []
    for at_ns in np.unique(holders.at_ns[is_scratch]).tolist():
        now = holders.at_ns == at_ns
        scratch, steps = now & is_scratch, growth.steps * min((at_ns - start_ns) / span_ns, 1)
        for is_line, size in keepers:
            held = sizes[now & (holders.kind == _OBJECTS) & pick(is_line, origin, False)].sum()
            share = np.clip((steps * size - held) / max(sizes[scratch].sum(), 1), 0, 1)
            moved = (sizes[scratch] * share).astype(np.int64)
            if moved.any() and (is_line & inside).any():
                sizes[scratch] -= moved
                added.append((at_ns, _OBJECTS, (is_line & inside).argmax(), moved.sum(), 0, ABSENT, 0))
    old = [sizes if name == "bytes" else getattr(holders, name) for name in _COLUMNS]
    rows = np.vstack([np.column_stack(old)[(sizes > 0) | ~is_scratch], *added])
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return dataclasses.replace(holders, **dict(zip(_COLUMNS, rows.T.copy(), strict=True)))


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

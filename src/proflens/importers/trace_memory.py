"""The memory events of a trace, each with its operator, range and source line."""

from collections.abc import Iterator

import numpy as np

from proflens.importers.collector import Collector
from proflens.model.activity import OutOfMemory
from proflens.model.nesting import NONE, Index, nearest, pick
from proflens.model.spans import Spans
from proflens.model.streams import ABSENT, Column, MemoryEvents


def memory_events(
    found: Collector, origin: int, spans: Spans, call_of_span: Index
) -> Iterator[MemoryEvents | OutOfMemory]:
    column = found.memory.view
    time, track, failed = column("time") - origin, column("track"), column("failed") != 0
    innermost = spans.open_at(track, time)
    # As in torch_tb_profiler, what a step or a collective allocates itself has no operator.
    span = pick(nearest(spans.parent, spans.of_kind("operator", "step", "collective")), innermost)
    span[~pick(spans.of_kind("operator"), span, False)] = NONE
    span = pick(nearest(spans.caller, ~spans.repeats), span)
    operator, operators = _operator_names(spans, span)
    call, place = pick(call_of_span, innermost), _place(spans, track, time, innermost)
    # On a GPU, autograd has threads of its own. They work for the range and line that wait in backward().
    in_autograd = (
        nearest(spans.parent, spans.named(lambda name: name.startswith("autograd::engine::"))) != NONE
    )
    delegated = np.flatnonzero(pick(in_autograd, innermost, False))
    if len(delegated) and len(others := spans.track[spans.of_kind("operator") & ~in_autograd]):
        main = np.full(len(delegated), np.bincount(others).argmax(), np.int32)
        waiting = spans.open_at(main, time[delegated])
        for own, theirs in (
            (call, pick(call_of_span, waiting)),
            (place, _place(spans, main, time[delegated], waiting)),
        ):
            own[delegated] = np.where(own[delegated] == NONE, theirs, own[delegated])
    order = np.argsort(time, kind="stable")
    for device, number in found.devices.items():
        rows = order[column("device")[order] == number]
        for row in rows[failed[rows]].tolist():
            file, line = spans.places[place[row]] if place[row] != NONE else (None, None)
            allocated, reserved = int(column("allocated")[row]), int(column("reserved")[row])
            yield OutOfMemory(
                process=spans.process,
                device=device,
                requested=int(column("bytes")[row]),
                allocated=None if allocated == ABSENT else allocated,
                reserved=None if reserved == ABSENT else reserved,
                at_ns=int(time[row]),
                operator=operators[operator[row]] if operator[row] != NONE else None,
                file=file,
                line=line,
            )
        if len(rows := rows[~failed[rows]]):
            size, allocated_after = column("bytes")[rows], column("allocated")[rows]
            yield MemoryEvents(
                process=spans.process,
                device=device,
                time_ns=time[rows],
                address=column("address")[rows],
                bytes=size,
                allocated=_totals(size, allocated_after),
                reserved=_carried_forward(column("reserved")[rows]),
                call=or_absent(call[rows]),
                place=or_absent(place[rows]),
                places=spans.places,
                span=span[rows].astype(np.int64),
                operator=operator[rows],
                operators=operators,
                relative=bool((allocated_after == ABSENT).all()),
            )


def or_absent(rows: Index) -> Column:
    return np.where(rows == NONE, ABSENT, rows.astype(np.int64))


def _place(spans: Spans, track: Index, time: Column, innermost: Index) -> Index:
    of_frames = pick(spans.place, spans.open_at(track + 1, time))
    return np.where(of_frames != NONE, of_frames, pick(spans.place, innermost))


def _operator_names(spans: Spans, span: Index) -> tuple[Column, tuple[str, ...]]:
    """`aten::empty` is PyTorch's malloc, and says little without its caller."""
    label = pick(spans.label, span).astype(np.int64)
    is_empty = pick(spans.named(lambda name: name.startswith("aten::empty")), span, False)
    caller = np.where(is_empty, pick(spans.label, pick(spans.caller, span)), NONE)
    width = len(spans.labels) + 1
    keys, numbers = np.unique((label * width + caller + 1)[span != NONE], return_inverse=True)
    names = []
    for key in keys.tolist():
        name, outer = spans.labels[key // width][1], key % width - 1
        names.append(name if outer == NONE else f"{spans.labels[outer][1]} ({name})")
    operator = np.full(len(span), NONE, np.int64)
    operator[span != NONE] = numbers
    return operator, tuple(names)


def _totals(size: Column, given: Column) -> Column:
    """The given totals; a missing one follows from the closest before it, else from the running sum."""
    running = np.cumsum(size)
    known = given != ABSENT
    if not known.any():
        return running
    offset = _carried_forward(np.where(known, given - running, ABSENT))
    return running + np.where(offset == ABSENT, offset[known.argmax()], offset)


def _carried_forward(values: Column) -> Column:
    return values[np.maximum.accumulate(np.where(values != ABSENT, np.arange(len(values)), 0))]

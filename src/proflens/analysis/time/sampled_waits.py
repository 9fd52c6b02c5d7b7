"""Waits for other ranks where no hook has timed them: from outside, and in a stretch."""

import dataclasses
from collections.abc import Collection

import numpy as np
from msgspec import structs

from proflens.analysis.time.frames import can_wait_for_ranks
from proflens.analysis.time.stacks import stacks_of
from proflens.model.nesting import NONE, nearest, pick, sums
from proflens.model.rows import STATES, Call
from proflens.model.tables import Tables

_NAME = "c10d::Work::wait (sampled)"


def with_sampled_waits(tables: Tables, processes: Collection[int]) -> Tables:
    """The processes must compute on the CPU. With a GPU, backward also waits for the device's thread."""
    calls, waiting = list(tables.calls), {}
    first_id = max((call.id for call in calls), default=0) + 1
    samples = {stream.process: stream for stream in tables.samples}
    for process, stacks in stacks_of(tables).items() if processes else ():
        communicates = nearest(stacks.parent, stacks.where(can_wait_for_ranks)) > stacks.owner
        if process not in processes or not communicates.any():
            continue
        own = samples[process]
        place = pick(stacks.place, stacks.owner)[own.stack]
        rows = communicates[own.stack] & (own.state == STATES.index("lock")) & (place != NONE)
        times = sums(place[rows], own.time_ns[rows], len(stacks.places))
        waiting[process] = int(times.sum())
        for index in np.flatnonzero(times).tolist():
            (file, line), ns = stacks.places[index], int(times[index])
            calls.append(
                Call(
                    process=process,
                    id=first_id + index,
                    parent=None,
                    thread="MainThread",
                    kind="native",
                    name=_NAME,
                    file=file,
                    line=line,
                    flat=True,
                    count=None,
                    time_ns=ns,
                    self_ns=ns,
                )
            )
    changed = (structs.replace(p, waiting_ns=waiting.get(p.id, p.waiting_ns)) for p in tables.processes)
    return dataclasses.replace(tables, processes=tuple(changed), calls=tuple(calls))

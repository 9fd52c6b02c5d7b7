"""The samples of a log, and their sums for each line, function and node."""

from collections import defaultdict
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from proflens.model.nesting import Mask, sums
from proflens.model.rows import STATES
from proflens.model.samples import Samples
from proflens.model.streams import Column
from proflens.storage.log_context import LogContext
from proflens.storage.log_native_time import NativeSamples
from proflens.storage.log_stacks import LogStacks
from proflens.storage.log_trees import Tree, by_id


class State(IntEnum):
    """As logged: the positions in STATES, and one more."""

    PYTHON = 0  # running with the GIL, which the native samples split further
    NATIVE = 1
    GC = 2
    GIL = 3
    LOCK = 4
    IO = 5
    SLEEP = 6
    GPU = 7
    DESCHEDULED = 8
    CHILD = 9  # in wait4 or waitid


_SHOWN_AS = np.array([*range(len(STATES)), State.IO])


class SampleRows(NamedTuple):
    bucket: Column
    stack: Column
    node: Column
    state: Column
    samples: Column
    time_ns: Column
    critical_ns: Column

    def in_state(self, *states: State) -> Mask:
        found: Mask = np.array([state in states for state in State])[self.state]
        return found


class LineSamples(NamedTuple):
    """By a line's id. The first two include callees; the others are of its own samples."""

    samples: list[int]
    time_ns: list[int]
    states: dict[int, dict[str, int]]
    work_ns: list[int]
    import_ns: list[int]
    compile_ns: list[int]


class NodeSamples(NamedTuple):
    """By a node's id. The first two include callees."""

    samples: list[int]
    time_ns: list[int]
    states: dict[int, dict[str, int]]


class LogSamples:
    def __init__(self, context: LogContext) -> None:
        self._context, log = context, context.log
        self.stacks = LogStacks(context)
        self.bucket_start_ns, self.bucket_end_ns = (
            context.ns_column(log.column("buckets", name) - context.summary.start)
            for name in ("start", "end")
        )
        time, critical = (context.ns_column(log.column("samples", name)) for name in ("time", "critical"))
        bucket, stack, node, state, samples = (log.column("samples", name) for name in SampleRows._fields[:5])
        logged = SampleRows(bucket, stack, node, state, samples, time, np.minimum(critical, time))
        if not stack.all():
            raise ValueError("a sample has no stack")
        native = NativeSamples(context, self.stacks)
        self.rows = _split(logged, np.where(state == State.PYTHON, native.share[stack], 0))

        def native_ns(rows: SampleRows) -> Column:
            return self._by_stack(rows.stack, rows.time_ns * (rows.state == State.NATIVE))

        without_gil = native_ns(logged)
        self.native_times = list(native.divide(native_ns(self.rows) - without_gil, without_gil))
        self.is_work = ~(self.stacks.importing | self.stacks.compiling)[self.rows.stack]

    def _by_stack(self, stacks: Column, values: Column) -> Column:
        return sums(stacks, values, len(self.stacks.line))

    def _inclusive(self, keys: Column, size: int, *columns: Column) -> list[list[int]]:
        """The sums of the samples that have each key anywhere on their stack. Recursion counts once."""
        tree = self.stacks.tree
        frames = tree.outermost(keys)
        below = (tree.subtree_sums(self._by_stack(self.rows.stack, column)) for column in columns)
        return [sums(keys[frames], values[frames], size).tolist() for values in below]

    def _states(self, owners: Column, size: int) -> dict[int, dict[str, int]]:
        cells = sums(owners * len(STATES) + _SHOWN_AS[self.rows.state], self.rows.time_ns, size * len(STATES))
        filled = np.flatnonzero(cells)
        found: dict[int, dict[str, int]] = defaultdict(dict)
        for cell, time in zip(filled.tolist(), cells[filled].tolist(), strict=True):
            found[cell // len(STATES)][STATES[cell % len(STATES)]] = time
        return dict(found)

    @cached_property
    def lines(self) -> LineSamples:
        rows, stacks, size = self.rows, self.stacks, self._context.log.count("lines") + 1
        line = stacks.user_line[rows.stack]
        samples, time = self._inclusive(stacks.line, size, rows.samples, rows.time_ns)
        return LineSamples(
            samples,
            time,
            self._states(line, size),
            work_ns=sums(line, rows.critical_ns * self.is_work, size).tolist(),
            import_ns=sums(line, rows.time_ns * stacks.importing[rows.stack], size).tolist(),
            compile_ns=sums(line, rows.time_ns * stacks.compiling[rows.stack], size).tolist(),
        )

    def function_times(self, function_of_line: list[int]) -> list[int]:
        """By a function's id, with callees."""
        keys = np.array([0, *function_of_line])[self.stacks.line]
        return self._inclusive(keys, self._context.log.count("functions") + 1, self.rows.time_ns)[0]

    @cached_property
    def nodes(self) -> NodeSamples:
        rows, tree = self.rows, Tree(by_id(self._context.log.column("nodes", "parent")))
        size = len(tree.ids)
        samples, time = (
            tree.subtree_sums(sums(rows.node, own, size)) for own in (rows.samples, rows.time_ns)
        )
        return NodeSamples(samples.tolist(), time.tolist(), self._states(rows.node, size))

    @cached_property
    def _merged(self) -> tuple[Column, Column]:
        """The stream has no node and no CHILD. For each of its rows one of ours, and the reverse."""
        rows = self.rows
        keys = (rows.bucket * len(self.stacks.line) + rows.stack) * len(STATES) + _SHOWN_AS[rows.state]
        _, first, position = np.unique(keys, return_index=True, return_inverse=True)
        return first, position

    @property
    def position_in_stream(self) -> Column:
        return self._merged[1]

    def stream(self) -> Samples:
        rows, (first, position) = self.rows, self._merged
        return Samples(
            process=self._context.process,
            start_ns=self.bucket_start_ns[rows.bucket[first]],
            end_ns=self.bucket_end_ns[rows.bucket[first]],
            stack=rows.stack[first] - 1,
            state=_SHOWN_AS[rows.state[first]],
            samples=sums(position, rows.samples, len(first)),
            time_ns=sums(position, rows.time_ns, len(first)),
            critical_ns=sums(position, rows.critical_ns, len(first)),
        )


def _split(rows: SampleRows, native_share: NDArray[np.float64]) -> SampleRows:
    """Moves that share of each row to a new one, whose state is NATIVE."""
    if not native_share.any():
        return rows
    places, figures = rows[:3], rows[4:]
    moved = [np.rint(figure * native_share).astype(np.int64) for figure in figures]
    left = [figure - part for figure, part in zip(figures, moved, strict=True)]
    left[2] = np.minimum(left[2], left[1])  # rounding must not leave more critical time than time
    both = np.hstack(
        ([*places, rows.state, *left], [*places, np.full_like(rows.state, State.NATIVE), *moved])
    )
    return SampleRows(*both[:, both[4:].any(axis=0)])


def apportion(total: int, weights: list[int]) -> list[int]:
    """Whole numbers in the ratio of `weights`, which add up to `total` exactly."""
    whole = sum(weights) or 1
    edges = [0, *((total * reached + whole // 2) // whole for reached in accumulate(weights))]
    return [end - start for start, end in pairwise(edges)]


def scaled_states(states: dict[str, int] | None, self_ns: int | None) -> dict[str, int]:
    """The sampled states of a row, in the same ratio, but adding up to its self time."""
    if not states or not self_ns:
        return {}
    times = list(states.values())
    if sum(times) == self_ns:
        return states
    return {name: time for name, time in zip(states, apportion(self_ns, times), strict=True) if time}

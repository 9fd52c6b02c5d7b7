"""Splits the time of a trace's steps into phases.

Each instant goes to one phase, so the parts add up to the whole. While the GPU computes, that is the phase
that launched the kernel; while it only communicates, communication; otherwise, what the CPU is doing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from proflens.importers.trace.collectives import communicates
from proflens.model.nesting import NONE, Index, covered, nearest, pick, slices, union
from proflens.model.spans import Kernels, SpanKind, Spans
from proflens.model.steps import MOST_SLOWEST, PHASES, SlowStep, Steps, StepSpan
from proflens.model.streams import Column

_INPUT, _FORWARD, _BACKWARD, _OPTIMIZER, _COMMUNICATION, _OTHER = range(len(PHASES))
_NAMES = {
    _INPUT: re.compile(r"enumerate\(Data(Loader|Pipe)\)#"),
    _OPTIMIZER: re.compile(r"Optimizer\."),
    _BACKWARD: re.compile(r"autograd::engine::|torch::autograd::|\w+Backward\d*$"),
    _COMMUNICATION: re.compile(r"c10d::|record_param_comms"),
}
_MOST_SPANS = 128
_PASSES = (_BACKWARD, _FORWARD)
_BY_PRIORITY = (_INPUT, _OPTIMIZER, _BACKWARD, _FORWARD, _COMMUNICATION)


@dataclass
class Timeline:
    spans: Spans
    gpus: Sequence[Kernels]
    queued: Sequence[Column]  # for each GPU, when each of its kernels was launched

    @cached_property
    def phases(self) -> Index:
        return _phases(self.spans)

    @cached_property
    def loading(self) -> tuple[Column, Column]:
        rows = np.flatnonzero(self.phases == _INPUT)
        return union(self.spans.start_ns[rows], self.spans.end_ns[rows])

    @cached_property
    def step_spans(self) -> NDArray[np.intp]:
        rows = np.flatnonzero(self.spans.of_kind("step"))
        return rows[np.argsort(self.spans.start_ns[rows], kind="stable")]

    @cached_property
    def steps(self) -> tuple[Column, Column]:
        """A GPU can run behind. A step begins once earlier work is done, and lasts until its own is."""
        start, end = (self._caught_up(t[self.step_spans]) for t in (self.spans.start_ns, self.spans.end_ns))
        end = np.maximum.accumulate(end)
        return np.maximum(start, np.r_[start[:1], end[:-1]]), end

    def _caught_up(self, times: Column) -> Column:
        """When the GPUs have done all that was launched before each time."""
        done = times
        for kernels, queued in zip(self.gpus, self.queued, strict=True):
            order = np.argsort(queued, kind="stable")
            reach = np.maximum.accumulate(kernels.end_ns[order])
            done = np.maximum(done, pick(reach, np.searchsorted(queued[order], times) - 1, 0))
        return done


def step_rows(timeline: Timeline) -> Iterator[Steps | StepSpan]:
    start, end = timeline.steps
    if not len(start):
        return
    splits = np.zeros((len(PHASES), len(start)), np.int64)
    claimed = start[:0], end[:0]
    for phase, begins, ends in _claims(timeline.spans, timeline.gpus, timeline.phases):
        claimed = union(np.r_[claimed[0], begins], np.r_[claimed[1], ends])
        splits[phase] += covered(claimed, start, end) - splits.sum(axis=0)
    splits[_OTHER] += end - start - splits.sum(axis=0)
    process, numbers = timeline.spans.process, _numbers(timeline)
    times, counts = np.unique(end - start, return_counts=True)
    yield Steps(
        process=process,
        count=len(start),
        time_ns=int(splits.sum()),
        split=_by_phase(splits),
        durations=tuple(zip(times.tolist(), counts.tolist(), strict=True)),
        slowest=tuple(_slowest(splits, numbers)),
    )
    for rows in np.array_split(np.arange(len(start)), min(len(start), _MOST_SPANS)):
        yield StepSpan(
            process=process,
            first=numbers[rows[0]],
            count=len(rows),
            start_ns=int(start[rows[0]]),
            end_ns=int(end[rows[-1]]),
            split=_by_phase(splits[:, rows]),
        )


def _numbers(timeline: Timeline) -> list[int]:
    """torch.profiler's own, which count from 0 too."""
    written = (timeline.spans.name(row).partition("#")[2] for row in timeline.step_spans.tolist())
    return [int(text) if text.isdecimal() and len(text) < 10 else n for n, text in enumerate(written)]


def _by_phase(splits: Column) -> dict[str, int]:
    return dict(zip(PHASES, splits.sum(axis=1).tolist(), strict=True))


def _slowest(splits: Column, numbers: list[int]) -> Iterator[SlowStep]:
    times, usual = splits.sum(axis=0), np.median(splits, axis=1)
    for row in np.argsort(-times, kind="stable")[:MOST_SLOWEST].tolist():
        excess = splits[:, row] - usual
        cause = PHASES[(excess if excess.max() > 0 else usual).argmax()]
        yield SlowStep(
            step=numbers[row], time_ns=int(times[row]), cause=cause, excess_ns=max(int(excess.max()), 0)
        )


def _claims(spans: Spans, gpus: Sequence[Kernels], phase: Index) -> Iterator[tuple[int, Column, Column]]:
    """Stretches of time with their phase; an earlier claim wins."""
    launched = [(kernels, _kernel_phases(kernels, phase)) for kernels in gpus]
    for wanted in (*_BY_PRIORITY, _OTHER):
        for kernels, phases in launched:
            yield wanted, kernels.start_ns[phases == wanted], kernels.end_ns[phases == wanted]
    start, end, phase = _outermost(spans, phase)
    for wanted in _BY_PRIORITY:
        yield wanted, start[phase == wanted], end[phase == wanted]
    # The Python code between two operators of a pass is part of that pass.
    start, end, phase = (column[phase != _COMMUNICATION] for column in (start, end, phase))
    for wanted in _PASSES:
        between = (phase[:-1] == wanted) & (phase[1:] == wanted)
        yield wanted, start[:-1][between], start[1:][between]


def _outermost(spans: Spans, phase: Index) -> tuple[Column, Column, Index]:
    """The spans that begin a phase, by start. To save memory, runs that nothing interrupts are joined."""
    rows = np.flatnonzero((phase != NONE) & (pick(phase, spans.parent) != phase)).astype(np.int32)
    rows = rows[np.argsort(spans.start_ns[rows], kind="stable")]
    runs, reached = [(spans.start_ns[:0], spans.end_ns[:0], phase[:0])], 0
    for part in slices(len(rows)):
        start, end, kind = spans.start_ns[rows[part]], spans.end_ns[rows[part]], phase[rows[part]]
        reach = np.maximum(np.maximum.accumulate(end), reached)
        goes_on = (kind[:-1] == kind[1:]) & np.isin(kind[1:], _PASSES) & (reach == end)[:-1]
        first = np.flatnonzero(np.r_[True, ~goes_on])
        runs.append((start[first], np.maximum.reduceat(end, first), kind[first]))
        reached = reach[-1]
    starts, ends, kinds = zip(*runs, strict=True)
    return np.concatenate(starts), np.concatenate(ends), np.concatenate(kinds)


def _phases(spans: Spans) -> Index:
    """The innermost span with a telling name decides. Other operators of the stepping thread are forward."""
    named = np.array([_phase_of(*label) for label in spans.labels], np.int32)[spans.label]
    phase = pick(named, nearest(spans.parent, named != NONE))
    stepping = np.isin(spans.track, spans.track[spans.of_kind("step")])
    in_operator = nearest(spans.parent, spans.of_kind("operator")) != NONE
    phase[(phase == NONE) & stepping & in_operator] = _FORWARD
    return phase


def _phase_of(kind: SpanKind, name: str) -> int:
    if kind == "collective":
        return _COMMUNICATION
    return next(
        (phase for phase, pattern in _NAMES.items() if kind != "python" and pattern.match(name)), NONE
    )


def _kernel_phases(kernels: Kernels, of_spans: Index) -> Index:
    phase = pick(of_spans, kernels.launch)
    uploads = np.array([kind == "memcpy" and "HtoD" in name for kind, name in kernels.labels], bool)
    phase[uploads[kernels.label] & ((phase == _FORWARD) | (phase == NONE))] = _INPUT
    phase[communicates(kernels)] = _COMMUNICATION
    phase[phase == NONE] = _OTHER
    return phase

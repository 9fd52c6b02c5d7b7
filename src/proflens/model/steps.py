"""Rows on a training loop's steps, and on what torch.compile did. Units are those of `rows`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from msgspec import field, structs

from proflens.model.figures import total
from proflens.model.rows import Row

PHASES = ("input", "forward", "backward", "optimizer", "communication", "other")
OUTSIDE = ("evaluation", "checkpoint", "compile")

MOST_SLOWEST = 10


class Culprit(Row, kw_only=True):
    """A function that a loop calls, or one of the loop's own lines."""

    name: str
    file: str | None = None  # of the user's line that runs it, or else of the function
    line: int | None = None
    time_ns: int


class SlowStep(Row, kw_only=True):
    step: int
    time_ns: int
    cause: str  #: the phase that was furthest above its usual time, by `excess_ns`; or `gc`
    excess_ns: int  # by how much
    culprit: Culprit | None = None  #: what ran, if the cause is `other`


class Steps(Row, kw_only=True):
    """The training steps of a process."""

    process: int
    count: int
    time_ns: int
    #: `time_ns` by phase: `input`, `forward`, `backward`, `optimizer`, `communication` and `other`
    split: dict[str, int]
    warmup: int | None = None  #: how many more steps were set aside
    outliers: dict[str, int] | None = None  # by phase, the most that one step spent: perhaps only a stall
    durations: tuple[tuple[int, int], ...] = ()  # a histogram: each bin's mean time, and its count
    slowest: tuple[SlowStep, ...] = ()  #: up to ten steps
    samples: int | None = None  #: in the steps' batches, as a `DataLoader` gave them
    other: tuple[Culprit, ...] = ()  #: what ran in that phase, each with a `name`

    # The rest covers the whole recording.
    #: the time of `evaluation`, `checkpoint` and `compile`, in the whole recording
    outside: dict[str, int] | None = None
    evaluations: int | None = None
    evaluation_input_ns: int | None = None  #: the loading's part of evaluation
    checkpoints: int | None = None
    savers: tuple[Culprit, ...] = ()  #: the functions that saved checkpoints

    def usual(self, phase: str) -> int:
        """A phase's time, had the step that spent longest in it been like the others."""
        own = self.split.get(phase, 0)
        if self.outliers is None:
            return own
        return max(own - self.outliers.get(phase, 0), 0) * self.count // max(self.count - 1, 1)


class StepSpan(Row, kw_only=True):
    """Steps in a row. A process has up to 128 spans, which add up to its Steps; old ones are the widest."""

    process: int
    first: int  # the number of its first step
    count: int
    start_ns: int  # since the process's `started_ns`; a step begins where the one before it ended
    end_ns: int
    split: dict[str, int]
    outside: dict[str, int] = field(default_factory=dict)
    samples: int | None = None

    @property
    def time_ns(self) -> int:
        return sum(self.split.values())


class GraphBreak(Row, kw_only=True):
    file: str | None
    line: int | None
    reason: str


class Compile(Row, kw_only=True):
    """All that torch.compile did for one function, the pieces after its graph breaks included."""

    process: int
    name: str
    file: str | None = None
    line: int | None = None
    count: int  #: of the piece that was compiled most often
    time_ns: int
    reasons: tuple[str, ...] = ()  #: the guards that failed
    graph_breaks: tuple[GraphBreak, ...] = ()  #: each with its `reason`
    hit_limit: bool = False  #: Dynamo has stopped compiling it
    spans: tuple[tuple[int, int], ...] = ()  # the start and the time of the first 64 stretches of compiling


def combined(rows: Sequence[Steps]) -> Steps:
    """The steps of several processes, or of several stretches of one."""
    # Ranks wait for each other, so they are slow in the same steps. One that did not wait has the cause.
    by_blame = sorted(
        (step for row in rows for step in row.slowest),
        key=lambda step: (step.cause != "communication", step.time_ns),
    )
    slowest = sorted({step.step: step for step in by_blame}.values(), key=lambda step: -step.time_ns)
    outliers = [row.outliers for row in rows if row.outliers]
    counts = ("count", "time_ns", "warmup", "samples", "evaluations", "evaluation_input_ns", "checkpoints")
    return structs.replace(
        rows[-1],
        **{name: total(getattr(row, name) for row in rows) for name in counts},
        split=_summed([dict.fromkeys(PHASES, 0), *(row.split for row in rows)]),
        outliers={phase: max(one.get(phase, 0) for one in outliers) for phase in PHASES}
        if outliers
        else None,
        durations=tuple(sorted(bin for row in rows for bin in row.durations)),
        slowest=tuple(slowest[:MOST_SLOWEST]),
        other=_together(culprit for row in rows for culprit in row.other),
        outside=_summed(row.outside or {} for row in rows) or None,
        savers=_together(culprit for row in rows for culprit in row.savers),
    )


def _summed(parts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for part in parts:
        sums.update(part)
    return dict(sums)


def _together(culprits: Iterable[Culprit]) -> tuple[Culprit, ...]:
    times: Counter[Culprit] = Counter()
    for culprit in culprits:
        times[structs.replace(culprit, time_ns=0)] += culprit.time_ns
    return tuple(structs.replace(culprit, time_ns=ns) for culprit, ns in times.most_common())

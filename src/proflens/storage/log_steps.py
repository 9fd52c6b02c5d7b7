"""The training steps of a log. native/steps has the rules by which they were found."""

from collections.abc import Iterator
from typing import Any

from proflens.model.steps import OUTSIDE, PHASES, SlowStep, Steps, StepSpan
from proflens.storage.log_context import LogContext
from proflens.storage.log_culprits import Culprits

_LEAST_STEPS = {1: 2, 2: 2, 3: 1}  # by what ends a step: a batch, a backward pass, an optimizer


def read_steps(context: LogContext) -> Iterator[Steps | StepSpan]:
    log = context.log
    buckets = log.rows("step_buckets")
    if not buckets:
        return
    (loop,), (whole,), (most,) = (log.rows(name) for name in ("loop", "loop_total", "step_maxima"))
    count = sum(bucket.steps for bucket in buckets)
    if count < _LEAST_STEPS[loop.sign] and "window" not in log.metadata:
        return
    # Only the sampler sees a checkpoint being saved.
    kinds = [kind for kind in OUTSIDE if kind != "checkpoint" or context.has_sampler]
    spans = [
        StepSpan(
            process=context.process,
            first=bucket.first,
            count=bucket.steps,
            start_ns=context.ns(bucket.start - context.summary.start),
            end_ns=context.ns(bucket.end - context.summary.start),
            split=_times(context, bucket, PHASES),
            outside=_times(context, bucket, kinds),
            samples=bucket.samples or None,
        )
        for bucket in buckets
    ]
    split = {phase: sum(span.split[phase] for span in spans) for phase in PHASES}
    outliers, outside = _times(context, most, PHASES), _times(context, whole, kinds)
    usual = {phase: max(split[phase] - outliers[phase], 0) / max(count - 1, 1) for phase in PHASES}
    culprits = Culprits(context)
    yield Steps(
        process=context.process,
        count=count,
        time_ns=sum(split.values()),
        split=split,
        warmup=loop.warm_up,
        outliers=outliers,
        durations=tuple((context.ns(bin.time / bin.steps), bin.steps) for bin in log.rows("step_times")),
        slowest=tuple(_slow_step(context, row, usual, culprits) for row in log.rows("slowest_steps")),
        samples=sum(bucket.samples for bucket in buckets) or None,
        other=culprits.of(log.rows("other_stacks"), split["other"]),
        outside=outside,
        evaluations=loop.evaluations,
        evaluation_input_ns=context.ns(whole.evaluation_input),
        checkpoints=loop.checkpoints if context.has_sampler else None,
        savers=culprits.of(log.rows("checkpoint_stacks"), outside.get("checkpoint", 0)),
    )
    yield from spans


def _times(context: LogContext, row: Any, names: list[str] | tuple[str, ...]) -> dict[str, int]:
    return {name: context.ns(getattr(row, name)) for name in names}


def _slow_step(context: LogContext, row: Any, usual: dict[str, float], culprits: Culprits) -> SlowStep:
    split = _times(context, row, PHASES)
    cause = max(PHASES, key=lambda phase: (split[phase] > 0, split[phase] - usual[phase]))
    excess = max(round(split[cause] - usual[cause]), 0)
    if context.ns(row.collecting) > excess / 2:
        cause = "gc"
    has_culprit = cause == "other" and row.other_stack
    return SlowStep(
        step=row.first,
        time_ns=sum(split.values()),
        cause=cause,
        excess_ns=excess,
        culprit=culprits.at(row.other_stack, split["other"]) if has_culprit else None,
    )

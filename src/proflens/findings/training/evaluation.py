"""Evaluation that takes much of a training run."""

from collections.abc import Iterator

from proflens.analysis.time.causes import hottest_line_under
from proflens.analysis.torch.steps import loop_time, merged_steps
from proflens.findings.rule import Evidence, Rule, Words
from proflens.findings.training.input_bound import is_fetch
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE, _LEAST_NS = 0.4, 1e9  # a tenth or two is what validation costs anyone
_LOADING_SHARE = 0.5


class SlowEvaluation(Evidence, kw_only=True):
    runs: int
    own_ns: float  # of one process
    steps_ns: float
    loading_share: float
    cause: str | None = None


def detect(tables: Tables) -> Iterator[SlowEvaluation]:
    steps, processes = merged_steps(tables), len(tables.steps)
    spent = (steps.outside or {}).get("evaluation", 0) if steps else 0
    if not steps or spent < max(_LEAST_SHARE * loop_time(steps), _LEAST_NS * processes):
        return
    loading, runs = steps.evaluation_input_ns or 0, max(row.evaluations or 0 for row in tables.steps)
    is_loading = loading >= _LOADING_SHARE * spent
    hottest = hottest_line_under(tables, is_fetch) if is_loading else None
    # Loading is not told apart by its loader, so the line must have more than the steps can have given it.
    line = hottest[0] if hottest and loading > steps.split["input"] and hottest[1] >= loading / 4 else None
    yield SlowEvaluation(
        runs=runs,
        own_ns=spent / processes,
        steps_ns=steps.time_ns / processes,
        loading_share=loading / spent,
        cause=f"{labels.function_name(line.function)} ({labels.place(line.file, line.line)})"
        if line
        else None,
        file=line.file if line else None,
        line=line.line if line else None,
        gain=spent / loop_time(steps),
        alarm=runs > 1 or is_loading,  # one test at the end takes what it takes
        saves_ns=spent // processes,
        time_ns=spent,
    )


def describe(slow: SlowEvaluation) -> Words:
    message = (
        f"Evaluation takes {units.share(slow.gain)} of the training loop: {units.duration(slow.own_ns)} in "
        f"{units.counted(slow.runs, 'run')}, beside {units.duration(slow.steps_ns)} of steps."
    )
    if slow.loading_share < _LOADING_SHARE:
        return Words(message, "Evaluate less often, on part of the data, or in larger batches.")
    message += f" {units.share(slow.loading_share)} of it waits for its own batches"
    return Words(
        f"{message}, from {slow.cause}." if slow.cause else f"{message}.",
        "Cache the evaluation data, or give its loader `num_workers` and `persistent_workers=True`.",
    )


RULE = Rule(
    id="evaluation",
    needs=("steps",),
    detect=detect,
    describe=describe,
    checks="evaluation",
    explains=("hot_line",),
)

"""Steps that get slower as the run goes on."""

from collections.abc import Iterator

from proflens.analysis.torch.steps import Trend, merged_steps, trend
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import units
from proflens.wording.steps import culprit_name

_LEAST_FACTOR, _LEAST_LOST_NS = 2, 1e9  # a busy machine does less, or not for long
_ADVICE = {
    "input": "See whether later batches are larger, or a cache has filled.",
    "forward": "See whether the inputs grow, or a list that the model goes through.",
    "backward": "See whether the graph grows: `detach()` what is carried from step to step.",
    "communication": "See which rank falls behind, with `--view ranks`.",
}


class SlowingSteps(Evidence, kw_only=True):
    trend: Trend
    culprit: str | None


def detect(tables: Tables) -> Iterator[SlowingSteps]:
    steps, found = merged_steps(tables), trend(tables)
    if not steps or not found or not found.is_steady or found.last_ns < _LEAST_FACTOR * found.first_ns:
        return
    lost, processes = steps.time_ns - found.first_ns * steps.count, len(tables.steps)
    if lost >= _LEAST_LOST_NS * processes:
        culprit = steps.other[0] if found.phase == "other" and steps.other else None
        yield SlowingSteps(
            trend=found,
            culprit=culprit_name(culprit) if culprit else None,
            file=culprit.file if culprit else None,
            line=culprit.line if culprit else None,
            gain=lost / steps.time_ns,
            saves_ns=lost // processes,
            time_ns=lost,
        )


def describe(slowing: SlowingSteps) -> Words:
    found = slowing.trend
    return Words(
        f"Steps keep getting slower, from {units.duration(found.first_ns)} in the first quarter to "
        f"{units.duration(found.last_ns)} in the last. "
        f"Most of the rise is in {slowing.culprit or found.phase}.",
        _ADVICE.get(found.phase, "Look for work on a history that grows with each step."),
    )


RULE = Rule(
    id="slowing_steps",
    needs=("steps", "step_spans"),
    detect=detect,
    describe=describe,
    checks="the trend of steps",
    explains=("hot_line",),
)

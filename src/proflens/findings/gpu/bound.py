"""Slow input that is no fault, because the GPU takes longer still."""

from collections import Counter
from collections.abc import Iterator

from proflens.analysis.time.stacks import Place, stacks_of
from proflens.analysis.torch.overlap import exposed_input_share
from proflens.analysis.torch.steps import merged_steps
from proflens.findings.rule import Evidence, Rule, Words
from proflens.findings.training.input_bound import is_fetch
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_INPUT = 0.1  # of a step, from which a loader's line would pass for a hot one
_MOST_EXPOSED = 0.2


class GpuBound(Evidence, kw_only=True):
    input_ns: float  # in one step
    hidden_share: float  # of that


def detect(tables: Tables) -> Iterator[GpuBound]:
    steps, exposed = merged_steps(tables), exposed_input_share(tables)
    if not steps or exposed > _MOST_EXPOSED or steps.split["input"] < max(_LEAST_INPUT * steps.time_ns, 1):
        return
    waits: Counter[Place] = Counter()
    for line in tables.lines:
        waits[line.file, line.line] += line.states.get("gpu", 0)
    loading = [
        stacks.line_times_under(lambda frame: is_fetch(frame.name)) for stacks in stacks_of(tables).values()
    ]
    file, number = next((place for place, _ in (+waits).most_common(1)), (None, None))
    yield GpuBound(
        input_ns=steps.split["input"] / steps.count,
        hidden_share=1 - exposed,
        victims=tuple(place for times in loading for place in times),
        file=file,
        line=number,
        gain=min((steps.split["input"] + waits.total()) / steps.time_ns, 1),
        time_ns=waits.total(),
    )


def describe(found: GpuBound) -> Words:
    message = (
        f"The GPU sets the pace. A step waits {units.duration(found.input_ns)} for input, but the GPU "
        f"computes through {units.share(found.hidden_share)} of that, so faster loading gains nothing."
    )
    if found.file:
        message += f" The host then waits for it at {labels.place(found.file, found.line)}."
    return Words(
        message,
        "Record a few steps with `--measure samples,gpu_time` to see the GPU's time by line and module.",
    )


RULE = Rule(
    id="gpu_bound",
    needs=("steps", "gpu_input_waits"),
    detect=detect,
    describe=describe,
    checks="data loading",
    explains=("hot_line",),
)

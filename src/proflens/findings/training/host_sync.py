"""A line that makes the host wait for the GPU in every step, so that its own work no longer overlaps."""

from collections import Counter
from collections.abc import Iterator

from proflens.analysis.torch.overlap import exposed_input_share
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import Line
from proflens.model.steps import Steps
from proflens.model.tables import Tables
from proflens.wording import labels, units

# The operators that need a tensor's values on the host, and what a program writes to get them.
_READS = {
    "aten::is_nonzero": "testing a tensor",
    "aten::item": "reading a number from a tensor",
    "aten::equal": "comparing tensors",
    "aten::nonzero": "indexing by a mask, or `nonzero`",
    "aten::_unique2": "`unique`",
    "aten::_to_copy": "a copy between host and GPU",
}
_LEAST_STEPS = 5
_OFTEN = 0.9  # calls for each step
_LEAST_NS, _LEAST_SHARE = 0.1e9, 0.1  # of the steps' time


class HostSync(Evidence, kw_only=True):
    cause: str
    step_ns: float  # the wait in one step


def detect(tables: Tables) -> Iterator[HostSync]:
    found = (sync for steps in tables.steps if steps.count >= _LEAST_STEPS for sync in _syncs(tables, steps))
    if worst := max(found, key=lambda sync: (sync.gain, sync.step_ns), default=None):
        yield worst


def _syncs(tables: Tables, steps: Steps) -> Iterator[HostSync]:
    lines = [line for line in tables.lines if line.process == steps.process and line.states.get("gpu")]
    # The GPU works during the wait, which is no loss. It idles afterwards, until the host launches again.
    waited = sum(line.states["gpu"] for line in lines)
    idle = round(steps.split.get("input", 0) * exposed_input_share(tables))
    idle += max(steps.split.get("other", 0) - waited, 0)
    for line in lines:
        lost = min(line.states["gpu"], idle)
        if lost >= max(_LEAST_NS, _LEAST_SHARE * steps.time_ns) and (cause := _cause(tables, line, steps)):
            yield HostSync(
                cause=cause,
                step_ns=line.states["gpu"] / (steps.count + (steps.warmup or 0)),
                file=line.file,
                line=line.line,
                gain=lost / steps.time_ns,
                saves_ns=lost,
                time_ns=line.states["gpu"],
            )


def _cause(tables: Tables, line: Line, steps: Steps) -> str | None:
    calls: Counter[str] = Counter()
    for row in tables.operator_places:
        if (row.process, row.file, row.line) == (line.process, line.file, line.line):
            calls[row.name] += row.count
    return next((words for name, words in _READS.items() if calls[name] >= _OFTEN * steps.count), None)


def describe(sync: HostSync) -> Words:
    place = labels.place(sync.file, sync.line)
    return Words(
        f"Each step waits {units.duration(sync.step_ns)} for the GPU at {place}, "
        f"for {sync.cause}. The GPU then idles while the host prepares the next step.",
        "Keep the value on the GPU, and read it every so many steps; copy batches with `pin_memory=True` "
        "and `non_blocking=True`.",
    )


RULE = Rule(
    id="host_sync",
    needs=("steps", "lines", "operator_places"),
    detect=detect,
    describe=describe,
    explains=("hot_line",),
)

"""DDP that all-reduces gradients after every micro-batch, where once for each optimizer step would do."""

from collections.abc import Iterator

from proflens.analysis.torch.model_uses import model_uses, running_time
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_STEPS = 2
_LEAST_FACTOR = 1.8  # backward passes in a step; the last step of an epoch may be short
_LEAST_NS, _LEAST_SHARE = 0.05e9, 0.05  # of the run


class RepeatedAllReduce(Evidence, kw_only=True):
    passes: int
    steps: int
    call_place: str | None


def detect(tables: Tables) -> Iterator[RepeatedAllReduce]:
    synced = [used for used in model_uses(tables) if used.use.synchronises and used.use.graph_used]
    if len({used.name for used in synced}) != 1:  # the models of a GAN take turns in each other's passes
        return
    use = max((used.use for used in synced), key=lambda use: use.calls)
    steps = sum(row.count + (row.warmup or 0) for row in tables.steps if row.process == use.process)
    reduces = [row for row in tables.communication if (row.process, row.name) == (use.process, "all_reduce")]
    backward_passes = sum(run.backward_passes for run in tables.module_runs if run.process == use.process)
    passes = min(use.calls, backward_passes, sum(row.count for row in reduces))
    if steps < _LEAST_STEPS or passes < _LEAST_FACTOR * steps:
        return
    run_ns = running_time(tables, use.process)
    # NCCL's collectives have no time on the host, and then the count must speak for itself.
    times = [row.time_ns for row in reduces if row.time_ns is not None]
    spare_ns = min(sum(times), run_ns) * (passes - steps) // passes if times else None
    if spare_ns is None or spare_ns >= max(_LEAST_NS, _LEAST_SHARE * run_ns):
        yield RepeatedAllReduce(
            passes=passes,
            steps=steps,
            call_place=labels.place(use.file, use.line),
            file=use.backward_file,
            line=use.backward_line,
            gain=_LEAST_SHARE if spare_ns is None else spare_ns / run_ns,
            saves_ns=spare_ns,
            time_ns=sum(times) or None,
            bytes=sum(row.bytes or 0 for row in reduces) or None,
        )


def describe(found: RepeatedAllReduce) -> Words:
    where = f" at {labels.place(found.file, found.line)}" if found.file else ""
    sent = f", sending {units.size(found.bytes)}" if found.bytes else ""
    call = f" at {found.call_place}" if found.call_place else ""
    return Words(
        f"Gradients are all-reduced in each of {found.passes:,} backward passes{where}{sent}, "
        f"but the optimizer steps only {found.steps:,} times.",
        f"Run the model's call{call} and `backward()` under `with model.no_sync():` for all but the last "
        "micro-batch of each step.",
    )


RULE = Rule(
    id="repeated_all_reduce",
    needs=("model_uses", "communication", "steps"),
    detect=detect,
    describe=describe,
    checks="communication",
    explains=("hot_line",),
)

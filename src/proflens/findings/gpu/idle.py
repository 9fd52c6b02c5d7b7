"""A GPU that does not compute for much of a trace, and why."""

from collections.abc import Iterator

from proflens.analysis.torch.activity import worst_idle
from proflens.findings.rule import Evidence, Rule, Words
from proflens.findings.training import input_bound
from proflens.model.activity import GpuIdle
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE, _ALARMING_SHARE = 0.1, 0.15
_LEAST_NS = 1_000_000
_CULPRIT_SHARE = 0.25  # of a cause's time, from which its operator or line is named

_REASONS = {
    "input": "while the host fetches input",
    "synchronising": "after calls that make the host wait for it",
    "host": "while the host does other work",
    "launching": "because the host launches kernels more slowly than they run",
    "queued": "between kernels that were launched in time",
    "communication": "during communication that nothing overlaps",
}
_ADVICE = {
    "input": "Raise `num_workers` and set `pin_memory=True`, or prepare the data beforehand.",
    "synchronising": "Keep values on the GPU and read them less often; copy from pinned memory with "
    "`non_blocking=True`.",
    "host": "Move that work off the thread that launches, or onto the GPU. `proflens run` names its lines.",
    "launching": "Launch fewer and larger kernels: `torch.compile`, CUDA graphs or a larger batch. "
    "Profiling slows launches too, so confirm it without `with_stack` and `record_shapes`.",
    "queued": "Fuse small kernels with `torch.compile`, and look for streams that wait for events.",
    "communication": "A collective also waits for the slowest rank, so compare the ranks' traces first. Then "
    "overlap it with computing, or communicate less often.",
}


class IdleGpu(Evidence, kw_only=True):
    idle: GpuIdle
    whose: str  # the process, if there are others
    has_steps: bool

    def details(self) -> dict[str, object]:
        return {"cause": self.idle.cause, "operator": self.idle.operator if _has_culprit(self.idle) else None}


def detect(tables: Tables) -> Iterator[IdleGpu]:
    for idle in worst_idle(tables):
        if idle.share < _LEAST_SHARE or idle.time_ns < _LEAST_NS:
            continue
        process = tables.process(idle.process)
        is_said = idle.cause == "input" and any(input_bound.detect(tables))
        yield IdleGpu(
            idle=idle,
            whose=labels.process_name(tables, process),
            has_steps=any(steps.process == idle.process for steps in tables.steps),
            file=idle.file if _has_culprit(idle) else None,
            line=idle.line if _has_culprit(idle) else None,
            gain=idle.share,
            alarm=idle.share >= _ALARMING_SHARE and not is_said,
            saves_ns=idle.time_ns,
            time_ns=idle.time_ns,
            rank=process.rank,
            device=idle.device,
        )


def _has_culprit(idle: GpuIdle) -> bool:
    return idle.culprit_ns >= _CULPRIT_SHARE * idle.time_ns


def describe(found: IdleGpu) -> Words:
    idle = found.idle
    gpu = idle.device + (f" of {found.whose}" if found.whose else "")
    window = "the steps" if found.has_steps else "the time from its first kernel to its last"
    message = (
        f"{gpu} computes nothing for {units.duration(idle.time_ns)}, {units.share(idle.share)} of {window}, "
        f"{_REASONS[idle.cause]}."
    )
    operator = idle.operator and labels.quoted(idle.operator)
    culprit = " at ".join(filter(None, (operator, labels.place(idle.file, idle.line))))
    if not culprit or not _has_culprit(idle):
        return Words(message, _ADVICE[idle.cause])
    relation = {"synchronising": "follows", "launching": "precedes", "queued": "precedes"}.get(
        idle.cause, "is in"
    )
    message += f" {units.share(idle.culprit_ns / idle.time_ns)} of that {relation} {culprit}."
    return Words(message, _ADVICE[idle.cause], (idle.operator,) if idle.operator else ())


RULE = Rule(id="gpu_idle", needs=("gpu_idle",), detect=detect, describe=describe, checks="idle GPUs")

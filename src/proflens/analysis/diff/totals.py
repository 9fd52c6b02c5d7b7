"""The figures of a whole run, and gates on them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Literal, NamedTuple

from proflens.analysis.diff.estimates import Estimate, of_amounts, of_times
from proflens.analysis.diff.methods import Methods
from proflens.analysis.diff.peak_parts import held_by_imports, in_small_blocks, library_imports
from proflens.analysis.diff.untracked import spread_of, untracked_peak
from proflens.analysis.memory.peaks import highest_peaks
from proflens.analysis.time.stacks import is_sampled
from proflens.analysis.torch.steps import merged_steps
from proflens.base.errors import ProflensError
from proflens.model.figures import net
from proflens.model.samples import ARENA_BYTES
from proflens.model.tables import Tables

GATES = ("peak", "allocated", "time", "step_time", "gpu_time")
BYTES = ("peak", "allocated", "rise", "untracked")
HICCUP_NS = 20_000_000  # what a busy machine may take from any stretch of a run
NOISE_BYTES = 64 * 1024  # Python's own heap differs a little from run to run
_NOISE_SHARE = 0.001
_LEAST_BASE = 0.1  # of the peak

Outcome = Literal["passed", "failed", "cannot tell"]


class Total(NamedTuple):
    quantity: str  # one of GATES; memory on a GPU is `peak:cuda:0`
    before: int | None
    after: int | None
    estimate: Estimate | None = None  # None unless both sides measured it, and alike
    base: int = 0  # what percentages are of
    limit: float | None = None

    @property
    def is_unlike(self) -> bool:
        """Both sides measured it, but in ways that cannot be compared."""
        return self.estimate is None and None not in (self.before, self.after)

    @property
    def outcome(self) -> Outcome | None:
        if self.limit is None or self.estimate is None:
            return None
        allowed = self.limit * self.base
        if self.estimate.verdict == "worse" and self.estimate.low > allowed:
            return "failed"
        return "passed" if self.estimate.verdict == "same" or self.estimate.high <= allowed else "cannot tell"


def on_device(quantity: str, device: str) -> str:
    return quantity if device == "cpu" else f"{quantity}:{device}"


def family(quantity: str) -> str:
    return quantity.partition(":")[0]


def parse_limits(texts: Sequence[str]) -> dict[str, float]:
    limits: dict[str, float] = {}
    for item in (item.strip() for text in texts for item in text.split(",")):
        name, _, limit = (part.strip().lower() for part in item.partition("="))
        if name not in GATES:
            raise ProflensError(f"--fail-over: unknown quantity {name!r}; choose from {', '.join(GATES)}")
        percent = re.fullmatch(r"\+?(\d+\.?\d*|\.\d+)\s*%", limit)
        if not percent or not math.isfinite(float(percent[1])):
            raise ProflensError(f"--fail-over: {item!r} needs a percentage of 0 or more, as in {name}=5%")
        if name in limits:
            raise ProflensError(f"--fail-over: {name} is given twice")
        limits[name] = float(percent[1]) / 100
    return limits


def compare_totals(
    before: Sequence[Tables], after: Sequence[Tables], limits: dict[str, float], methods: Methods
) -> list[Total]:
    sides = [[run_figures(run) for run in side] for side in (before, after)]
    names = dict.fromkeys(name for side in sides for run in side for name in run)
    totals = []
    for name in sorted(names, key=lambda name: GATES.index(family(name))):
        old, new = ([run[name] for run in side] if all(name in run for run in side) else [] for side in sides)
        if not (old and new and methods.are_alike(name)):
            then, now = (round(median(side)) if side else None for side in (old, new))
            totals.append(Total(name, then, now))
            continue
        if family(name) in BYTES:
            noise = NOISE_BYTES + _NOISE_SHARE * max(old)
            noise += methods.total_step_bytes if name in BYTES else 0
            doubt = _doubt(name, [*before, *after], methods)
            if name == "peak":
                found = filter(None, map(untracked_peak, (*before, *after)))
                doubt += max((spread_of(untracked.bytes) for untracked in found), default=0)
            estimate = of_amounts(old, new, noise, doubt)
        else:
            steps = max(sum(row.count for row in before[0].steps), 1) if name == "step_time" else 1
            estimate = of_times(old, new, HICCUP_NS / steps)
        base = estimate.before
        if name == "peak":
            base = round(max(base - median(map(held_by_imports, before)), _LEAST_BASE * base))
        totals.append(Total(name, estimate.before, estimate.after, estimate, base, limits.get(family(name))))
    return totals


def _doubt(quantity: str, runs: Sequence[Tables], methods: Methods) -> int:
    """The bytes by which counting arenas in place of objects may move a total."""
    if quantity == "allocated":  # a loop's pass can need one arena more or less, by what happens to be free
        return ARENA_BYTES * max(sum(process.arena_refills for process in run.processes) for run in runs)
    if quantity == "peak" and methods.mixed:  # arenas can be nearly empty, which tracing does not count
        imports = list(map(held_by_imports, runs))
        return max(imports) - min(imports) + max(in_small_blocks(run) for run in runs if is_sampled(run))
    return 0


def run_figures(run: Tables) -> dict[str, int]:
    peaks = highest_peaks(run.peaks)
    figures = {on_device("peak", device): peak.bytes for device, peak in peaks.items()}
    if untracked := untracked_peak(run):
        figures["peak"] = untracked.peak
    figures |= {on_device("allocated", device): size for device, size in _allocated(run).items()}
    mains = [process for process in run.processes if process.role == "main"] or run.processes
    if walls := [net(p.wall_ns, p.overhead_ns) or 0 for p in mains if p.wall_ns and p.origin != "snapshot"]:
        figures["time"] = max(walls)
    if (steps := merged_steps(run)) and steps.count:
        figures["step_time"] = steps.time_ns // steps.count
    if run.gpu_use:
        figures["gpu_time"] = sum(use.busy_ns for use in run.gpu_use)
    return figures


def _allocated(run: Tables) -> dict[str, int]:
    """Without imports, whose figure depends on whether their bytecode was cached."""
    sums: Counter[tuple[int, str]] = Counter()
    for call in run.calls:
        if call.parent is None and not call.flat:
            sums.update({(call.process, device): m.allocated for device, m in call.memory.items()})
    for function in run.functions:  # the frame that a recording began in is no call
        for device, memory in function.memory.items():
            sums[function.process, device] = max(sums[function.process, device], memory.allocated)
    for call in library_imports(run):
        sums.subtract({(call.process, device): m.allocated for device, m in call.memory.items()})
    imported = {process.id for process in run.processes if process.origin != "recording"}
    for events in run.memory_events:
        if events.process in imported:
            sizes = events.bytes[events.inherited :]
            sums[events.process, events.device] = int(sizes[sizes > 0].sum())
    devices: dict[str, int] = {}
    for (_, device), size in sums.items():
        devices[device] = devices.get(device, 0) + max(size, 0)
    return devices

"""Measuring what the recorder adds to each kind of event, so that reports can take it out again."""

from __future__ import annotations

from proflens.recorder import _native
from proflens.recorder.request import Request
from proflens.recorder.settings import OWN_FOLDER, Costs, Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Loop = Callable[[list[int]], None]

# Many short rounds. The fastest is quicker than any real loop, and the slow ones were interrupted or cold;
# taking out too much is worse than too little.
_ROUNDS, _COUNTED = 12, 4
_PASSES = [1] * 200  # small numbers, so that only `_allocate` allocates
_KINDS_OF_EVENT = ("lines", "line_times", "calls", "c_calls", "cpu_memory", "gpu_memory", "only_chosen")

# A machine's speed drifts, so only recordings that follow each other closely share a calibration.
_FRESH_SECONDS = 0.03
_known: dict[tuple[bool, ...], tuple[float, Costs]] = {}


def _compute(passes: list[int]) -> None:
    total = 0
    for step in passes:
        doubled = step * 2
        total = (total + doubled) & 127
        total = total ^ step


def _measured(value: int) -> int:
    return value + 1


def _unmeasured(value: int) -> int:
    return value + 1


def _call_measured(passes: list[int]) -> None:
    for step in passes:
        _measured(step)


def _call_unmeasured(passes: list[int]) -> None:
    for step in passes:
        _unmeasured(step)


def _allocate(passes: list[int]) -> None:
    for step in passes:
        _ = b"proflens" * (step + 1)


_LOOPS = (_compute, _call_measured, _call_unmeasured, _allocate)


def costs_of(settings: Settings, inherited: bool) -> Costs:
    """With `inherited`, the costs that a parent measured before its fork will do."""
    if _native.status()["clock"] == "manual" or not (settings.lines or settings.calls):
        return Costs()
    key = tuple(getattr(settings, kind) for kind in _KINDS_OF_EVENT)
    if key not in _known or (_native.monotonic() - _known[key][0] > _FRESH_SECONDS and not inherited):
        costs = _native.call_recorded(_calibrate, settings)
        _known[key] = _native.monotonic(), costs
    return _known[key][1]


def _calibrate(real: Settings) -> Costs:
    trial = Settings(Request())
    vars(trial).update({kind: getattr(real, kind) for kind in _KINDS_OF_EVENT})
    trial.sampled = trial.sampled_calls = trial.sampled_memory = False
    trial.own_folder, trial.library_folders = "\0", [OWN_FOLDER]

    before = _time_loops()
    session = _native.Session(trial)
    try:
        session.choose([_compute.__code__, _measured.__code__, _call_measured.__code__], True)
        recorded = _time_loops()
    finally:
        session.stop()
    after = _time_loops()
    added = {loop: max(recorded[loop] - min(before[loop], after[loop]), 0) for loop in _LOOPS}

    costs = Costs()
    costs.line = round(added[_compute] / 4) if real.lines else 0
    costs.allocation = round(added[_allocate]) if real.cpu_memory else 0
    costs.skipped_call = round(added[_call_unmeasured])
    costs.call = costs.range = costs.skipped_call if real.calls else 0
    costs.lined_call = max(round(added[_call_measured]) - 3 * costs.line - costs.call, 0)
    return costs


def _time_loops() -> dict[Loop, float]:
    """Ticks for each pass."""
    rounds: dict[Loop, list[int]] = {loop: [] for loop in _LOOPS}
    for _ in range(_ROUNDS):
        for loop in _LOOPS:
            start = _native.ticks()
            loop(_PASSES)
            rounds[loop].append(_native.ticks() - start)
    return {loop: sorted(ticks)[_COUNTED] / len(_PASSES) for loop, ticks in rounds.items()}

"""Finds training steps, and splits their time into phases. It keeps only sums, however long the run."""

from __future__ import annotations

from operator import add, sub
from typing import Any

INPUT, FORWARD, BACKWARD, OPTIMIZER, COMMUNICATION, OTHER = range(6)
_PHASES = ("input", "forward", "backward", "optimizer", "communication", "other")

_EARLY = 2  # steps after the first that may be warm-up too, as when a compiler specialises again
_WARM_UP_FACTOR = 3
_LEAST_STEPS = {"optimizer": 1, "backward": 2, "batch": 2}  # by what ends a step, the surest sign first

Reading = tuple[int, int, int]  # of `TorchWatch.step_clocks`


class _Series:
    """The stretches between the events of one kind."""

    def __init__(self) -> None:
        self.count = self.skipped = 0
        self.sums = [0] * len(_PHASES)
        self.most = [0] * len(_PHASES)  # in any one step
        self.early: list[list[int]] = []
        self._last = self.sums

    def mark(self, totals: list[int], *, is_warm_up: bool = False) -> None:
        step = list(map(sub, totals, self._last))
        self._last = totals[:]
        if is_warm_up or not self.skipped:
            self.skipped += 1
        elif len(self.early) < _EARLY:
            self.early.append(step)
        else:
            self.count += 1
            self.sums = list(map(add, self.sums, step))
            self.most = [new if new > old else old for old, new in zip(self.most, step, strict=True)]

    def steady(self) -> tuple[int, int, list[int], list[int]]:
        """The number of steps, of those set aside, the sums and the maxima."""
        limit = _WARM_UP_FACTOR * _computing(self.sums)
        kept = [step for step in self.early if self.count < 2 or _computing(step) * self.count <= limit]
        sums = [sum(parts) for parts in zip(self.sums, *kept, strict=True)]
        most = [max(parts) for parts in zip(self.most, *kept, strict=True)]
        return self.count + len(kept), self.skipped + len(self.early) - len(kept), sums, most


def _computing(times: list[int]) -> int:
    """Batches come in bursts, so a long wait for one is no sign of warm-up."""
    return sum(times) - times[INPUT]


class StepClock:
    """One thread's time. Every instant goes to one phase."""

    def __init__(self, reading: Reading) -> None:
        self.open: list[int] = []
        self._reading = reading
        self._totals = [0] * len(_PHASES)
        self._ended = OTHER  # the phase before the gap that the thread is in
        self._series = {sign: _Series() for sign in _LEAST_STEPS}
        self._leader = 0  # the optimizer that ends steps
        self._followers: set[int] = set()  # those that have stepped since it did
        self._ran_forward = False

    def begin(self, phase: int, reading: Reading) -> None:
        # A loss function, or a model without modules, shows only in autograd's count of operations.
        in_pass = phase == BACKWARD or phase == self._ended == FORWARD
        self._charge(FORWARD if in_pass and reading[2] != self._reading[2] else OTHER, reading)
        self._ran_forward |= phase == FORWARD and not self.open
        # A transform may be a module.
        self.open.append(INPUT if self.open[:1] == [INPUT] else phase)

    def end(self, reading: Reading) -> bool:
        """Whether it was the outermost phase."""
        if not self.open:  # it began before the recording did
            return False
        self._charge(OTHER, reading)
        self._ended = self.open.pop()
        return not self.open

    def _charge(self, gap: int, reading: Reading) -> None:
        elapsed = max(reading[0] - self._reading[0], 0)
        waited = min(max(reading[1] - self._reading[1], 0), elapsed)
        self._totals[self.open[-1] if self.open else gap] += elapsed - waited
        self._totals[COMMUNICATION] += waited
        self._reading = reading

    def batch_came(self) -> None:
        if self._ran_forward and not self._series["optimizer"].count:
            self._series["batch"].mark(self._totals)
        self._ran_forward = False

    def backward_ended(self) -> None:
        if not self._series["optimizer"].count:  # after which no weaker sign is asked
            self._series["backward"].mark(self._totals)

    def optimizer_stepped(self, optimizer: int) -> None:
        """Of several, as in a GAN, the one that steps most often ends the steps."""
        takes_over = optimizer in self._followers or len(self._followers) > 64 or not self._leader
        if takes_over or optimizer == self._leader:
            self._leader = optimizer
            self._followers.clear()
            self._series["optimizer"].mark(self._totals, is_warm_up=takes_over)
        else:
            self._followers.add(optimizer)

    def row(self, ns_per_tick: float) -> dict[str, Any] | None:
        for sign, series in self._series.items():
            count, skipped, sums, most = series.steady()
            if count >= _LEAST_STEPS[sign]:
                split = _by_phase(sums, ns_per_tick)
                times = {
                    "time_ns": sum(split.values()),
                    "split": split,
                    "outliers": _by_phase(most, ns_per_tick),
                }
                return {"count": count, "warmup": skipped, **times}
        return None


def _by_phase(times: list[int], ns_per_tick: float) -> dict[str, int]:
    return {name: round(ticks * ns_per_tick) for name, ticks in zip(_PHASES, times, strict=True)}

"""How sure a difference between two samples is."""

import math
from collections.abc import Sequence
from statistics import fmean, median
from typing import Literal, NamedTuple

Verdict = Literal["worse", "better", "same", "cannot tell"]

# Log times of identical runs are taken to deviate by this much, until repeats show otherwise. It weighs as
# one repeat.
_ASSUMED_DEVIATION = 0.133
_DEVIATIONS = 2.5
# One run cannot show how busy its machine was, and other jobs alone can halve a machine's speed or worse.
_SINGLE_RUN_FACTOR = 3
_SAME_TIME = 0.05


class Estimate(NamedTuple):
    before: int
    after: int
    low: float  # the bounds of after - before
    high: float
    verdict: Verdict


def of_amounts(before: Sequence[int], after: Sequence[int], noise: float, doubt: int = 0) -> Estimate:
    """For what repeats exactly, but for `noise`. A change must show in every pair of runs.

    Up to `doubt` of a larger difference may come from how it was measured.
    """
    old, new = round(median(before)), round(median(after))
    low, high = min(after) - max(before), max(after) - min(before)
    verdict: Verdict = "same" if abs(new - old) <= noise else "cannot tell"
    if verdict != "same":
        low, high = low - doubt, high + doubt
    if low > noise or high < -noise:
        verdict = "worse" if low > 0 else "better"
    return Estimate(old, new, low, high, verdict)


def of_times(before: Sequence[int], after: Sequence[int], hiccup: float, error: float = 0) -> Estimate:
    """Noise is a factor on a whole run, plus a `hiccup` that can fall on any part, however short.

    `error` is that of sampling.
    """
    old, new = round(fmean(before)), round(fmean(after))
    if list(before) == list(after):
        return Estimate(old, new, 0, 0, "same")
    logs = [[math.log(ns + hiccup + 1) for ns in side] for side in (before, after)]
    squares = sum((value - fmean(side)) ** 2 for side in logs for value in side)
    variance = (_ASSUMED_DEVIATION**2 + squares) / (len(before) + len(after) - 1)
    factor = math.exp(_DEVIATIONS * math.sqrt(variance * (1 / len(before) + 1 / len(after))))
    repeats = min(len(before), len(after))
    if repeats == 1:
        factor = max(factor, _SINGLE_RUN_FACTOR)
    slack = hiccup / repeats + error
    low, high = max(new - slack, 0) / factor - old, (new + slack) * factor - old
    verdict: Verdict = "same" if max(-low, high) <= _SAME_TIME * old else "cannot tell"
    if low > 0 or high < 0:
        verdict = "worse" if low > 0 else "better"
    return Estimate(old, new, low, high, verdict)

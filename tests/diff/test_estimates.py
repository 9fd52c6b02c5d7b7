import math
import random

import pytest

from proflens.analysis.diff.estimates import of_amounts, of_times

S = 10**9


def runs(rng, number, mean, deviation):
    return [round(mean * math.exp(rng.gauss(0, deviation))) for _ in range(number)]


@pytest.mark.parametrize(
    ("after", "verdict"), [(2.8, "cannot tell"), (1 / 2.8, "cannot tell"), (3.3, "worse"), (0.3, "better")]
)
@pytest.mark.parametrize("repeats_before", [1, 10])
def test_a_single_run_must_differ_by_more_than_load_explains(after, verdict, repeats_before):
    assert of_times([S] * repeats_before, [round(after * S)], S / 50).verdict == verdict


def test_a_hiccup_in_a_short_run_is_no_regression():
    assert of_times([S // 1000], [S // 50], S / 50).verdict == "cannot tell"


def test_repeats_narrow_the_interval_until_a_small_change_shows():
    rng = random.Random(0)
    found = [of_times(runs(rng, n, S, 0.02), runs(rng, n, 1.15 * S, 0.02), 0) for n in (1, 3, 10)]
    widths = [estimate.high - estimate.low for estimate in found]
    assert widths == sorted(widths, reverse=True)
    assert (found[0].verdict, found[2].verdict) == ("cannot tell", "worse")
    assert all(estimate.low < 0.15 * S < estimate.high for estimate in found)


@pytest.mark.parametrize("number", [1, 2, 3, 5, 10])
def test_identical_programs_are_seldom_called_worse(number):
    rng = random.Random(number)
    found = [of_times(runs(rng, number, S, 0.13), runs(rng, number, S, 0.13), 0) for _ in range(1000)]
    assert sum(estimate.verdict == "worse" for estimate in found) <= 25


def test_bytes_that_vary_between_repeats_are_not_trusted():
    assert of_amounts([100, 200, 100], [150, 150, 190], 5).verdict == "cannot tell"
    assert of_amounts([100, 102], [110, 111], 5).verdict == "worse"
    assert of_amounts([100], [104], 5).verdict == "same"

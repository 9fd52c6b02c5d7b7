"""What a tracer does to a program is said, and the default does none of it."""

import sys

import numpy as np
import pytest
from programs import calls

import proflens

HAS_EFFECTS = sys.version_info < (3, 12)


def notices_of(work, measure):
    with proflens.record(measure) as run:
        result = work()
    return result, [notice for notice in run.profile.to_dict()["notices"] if notice.startswith("Tracing")]


def grow():
    buffer = np.zeros(10)
    try:
        buffer.resize(20)
    except ValueError:
        return None
    return len(buffer)


@pytest.mark.parametrize("measure", ["samples", "exact"])
def test_a_refused_resize_is_put_down_to_tracing(measure):
    size, notices = notices_of(grow, measure)
    is_refused = HAS_EFFECTS and measure == "exact"
    assert (size, len(notices)) == ((None, 1) if is_refused else (20, 0))
    assert all("ndarray.resize" in notice for notice in notices)


def append():
    text, numbers = "", np.zeros(20_000)
    for _ in range(2000):
        text += 300 * "x"
        numbers += 1
    return len(text)


@pytest.mark.parametrize("measure", ["samples", "lines"])
def test_copying_a_string_is_put_down_to_tracing(measure):
    places = [notice.split()[2] for notice in notices_of(append, measure)[1]]
    slowed = f"test_tracing_effects.py:{append.__code__.co_firstlineno + 3}"
    assert places == [slowed] * (HAS_EFFECTS and measure == "lines")


def test_code_that_is_generated_for_ever_ends_in_one_row():
    with proflens.record("time") as run:
        for number in range(1500):
            names = {}
            exec(compile("def made():\n    return 1", f"<generated-{number}>", "exec"), names)
            names["made"]()
    report = run.profile.to_dict()
    assert sum(row["file"].startswith("<generated") for row in report["functions"]) == 2000
    assert [row["count"] for row in calls(report, "(more generated code)")] == [1000]

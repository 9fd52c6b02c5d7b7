"""The rows of real recordings, whose samples are taken by hand."""

import linecache

from programs import needs_gil

import proflens
from proflens.model.rows import STATES
from proflens.recorder._native import tick

IO, SLEEP = STATES.index("io"), STATES.index("sleep")
NO_STATES = dict.fromkeys(STATES, 0)


def line_of(report, mark):
    (found,) = (row for row in report["lines"] if mark in linecache.getline(row["file"], row["line"]))
    return found


def call_of(calls, name, depth=0):
    (found,) = (call for call in calls if call["name"].endswith(name) and call["depth"] == depth)
    return found


def figures(row, *keys):
    return tuple(row[key] for key in keys)


def test_samples_become_lines_and_calls_with_recursion_counted_once(advance):
    def descend(levels):
        advance(100), tick()  # own
        if levels:
            descend(levels - 1)  # down
        else:
            advance(50), tick(SLEEP)  # bottom

    with proflens.record("samples") as run:
        descend(2)
    report = run.profile.to_dict()
    keys = ("hits", "samples", "time_ns", "self_ns", "states")
    assert figures(line_of(report, "# own"), *keys) == (None, 3, 300, 300, NO_STATES | {"python": 300})
    assert figures(line_of(report, "# down"), *keys[:4]) == (None, 3, 250, 0)
    assert figures(line_of(report, "# bottom"), *keys) == (None, 1, 50, 50, NO_STATES | {"sleep": 50})
    assert figures(call_of(report["calls"], ".descend"), "count", *keys[1:4]) == (None, 4, 350, 100)


def test_a_range_that_no_sample_met_is_exact_and_raises_its_caller(advance):
    def step():
        with proflens.Range("brief"):
            advance(70)

    with proflens.record("samples") as run:
        step()
        step()
    calls = run.profile.to_dict()["calls"]
    assert figures(call_of(calls, "brief", 1), "count", "time_ns", "samples") == (2, 140, 0)
    assert figures(call_of(calls, ".step"), "count", "time_ns", "self_ns") == (None, 140, 0)


@needs_gil
def test_traced_rows_keep_their_times_and_gain_states(advance):
    def work():
        advance(30), tick(), advance(10), tick(IO), advance(40)  # mixed

    with proflens.record("time") as run:
        work()
    report = run.profile.to_dict()
    for row in (line_of(report, "# mixed"), call_of(report["calls"], ".work")):
        assert figures(row, "self_ns", "states") == (80, NO_STATES | {"python": 60, "io": 20})

import re
import statistics

import numpy as np
import pytest
from handmade import MIB, MS, built, call, events, job, ram, report, row_with, spread, together

from proflens import Profile
from proflens.model import rows, streams


def calls_of(tables, *keys):
    return [tuple(row[key] for key in keys) for row in Profile(tables).to_dict()["calls"]]


def test_lines_add_up_within_a_role_and_levels_take_the_maximum():
    tables = together(job(), job(role="worker"), job(role="worker"))
    main, workers = (row for row in Profile(tables).to_dict()["lines"] if row["line"] == 5)
    assert (main["role"], main["hits"], main["time_ns"]) == ("main", 1, 200 * MS)
    assert (workers["role"], workers["hits"], workers["time_ns"]) == ("worker", 2, 400 * MS)
    assert workers["memory"] == {"cpu": {**main["memory"]["cpu"], "allocated": 512 * MIB}}
    assert workers["wait_ns"] is None
    assert "2 worker processes together" in report(tables)


def test_trees_merge_by_path_and_pool_their_spread():
    first = built(call(1, None, "a"), call(2, 1, "b", count=2, laps=spread(10, 30)), call(3, None, "b"))
    second = built(call(7, None, "a"), call(8, 7, "c"), call(9, 7, "b", laps=spread(80)))
    assert calls_of(together(first, second), "id", "parent", "depth", "name", "count") == [
        (0, None, 0, "a", 2),
        (1, 0, 1, "b", 3),
        (2, 0, 1, "c", 1),
        (3, None, 0, "b", 1),
    ]
    spreads = calls_of(together(first, second), "min_ns", "max_ns", "stddev_ns")
    assert spreads[:2] == [(None, None, None), (10, 80, round(statistics.stdev([10, 30, 80])))]


def test_a_rate_is_averaged_by_its_weight():
    def busy(percent, ns):
        rate = rows.Stats(1, percent * ns, percent, percent, percent**2 * ns, "%", weight=ns)
        return built(call(1, None, "f", metrics={"cpu_util": rate}))

    tables = together(busy(100, 3000), busy(20, 1000))
    rate = calls_of(tables, "metrics")[0][0]["cpu_util"]
    assert (rate["sum"], rate["mean"], rate["min"], rate["max"]) == (80, 80, 20, 100)
    assert rate["stddev"] == pytest.approx((2 * statistics.pvariance([100, 100, 100, 20])) ** 0.5)
    assert row_with(report(tables, "calls"), "%") == "f 2 80.0%"


def test_brief_exit_hooks_are_folded():
    hooks = (call(n, None, f"hook{n}", library=True, time_ns=1000) for n in (2, 3))
    text = report(built(call(1, None, "main", time_ns=1000 * MS), *hooks), "calls")
    assert "hook" not in text and row_with(text, "...") == "... 2 more 2 2.00 us 0.0%"


def test_threads_stay_apart_and_are_labelled():
    tables = built(call(1, None, "a"), call(2, None, "a", thread="loader"), call(3, None, "b"))
    assert calls_of(tables, "thread", "name") == [("MainThread", "a"), ("MainThread", "b"), ("loader", "a")]
    assert "Calls  (loader)" in report(tables, "calls")


def timeline(*more, flat=False, count=3):
    parent = None if flat else 2
    return built(
        call(1, None, "main", time_ns=100),
        call(2, None if flat else 1, "step", count=2, time_ns=70, timeline=True, flat=flat),
        call(3, parent, "load", count=count, time_ns=10 * count, timeline=True, flat=flat),
        events((1, 0, 2, 0, 30, 0), (2, 1, 3, 1, 10, 0), (3, 0, 2, 30, 40, 0), (4, 3, 3, 31, 10, 0)),
        events((5, 3, 3, 50, 10, 0)),
        *more,
    )


def test_a_timeline_has_a_row_per_call_under_its_own_caller():
    assert calls_of(timeline(), "name", "parent", "count", "start_ns", "time_ns", "self_ns")[1:] == [
        ("step", 0, 1, 0, 30, 20),
        ("load", 1, 1, 1, 10, 10),
        ("step", 0, 1, 30, 40, 20),
        ("load", 3, 1, 31, 10, 10),
        ("load", 3, 1, 50, 10, 10),
    ]


def test_a_flat_timeline_is_in_order_of_time():
    names = ["main", "step", "load", "step", "load", "load"]
    assert calls_of(timeline(flat=True), "name", "depth") == [(name, 0) for name in names]


def test_calls_past_the_cap_on_events_are_not_lost():
    loads = [row[1:] for row in calls_of(timeline(count=10), "name", "count", "time_ns") if row[0] == "load"]
    assert loads == [(1, 10), (1, 10), (1, 10), (7, 70)]


def test_the_text_of_a_long_timeline_keeps_its_slow_call_and_sums_the_rest():
    quick = [(n, 1, 2, n * MS, MS, 0) for n in range(2, 9002)]
    tables = built(
        call(1, None, "epoch", time_ns=10_000 * MS, timeline=True),
        call(2, 1, "step", count=9001, time_ns=10_000 * MS, timeline=True),
        events((1, 0, 1, 0, 10_000 * MS, 0), *quick, (9002, 1, 2, 9002 * MS, 1000 * MS, 0)),
    )
    text = report(tables, "calls")
    assert row_with(text, "10.0%") == "step 9.00 s 1 1.00 s 1.00 s 10.0%"
    counts = re.findall(r"^  (?:step .*? m?s|.* more) +([\d,]+) ", text, re.MULTILINE)
    assert len(counts) < 500 and sum(int(count.replace(",", "")) for count in counts) == 9001


def test_a_timeline_node_without_events_stays_one_row():
    assert calls_of(built(call(1, None, "f", count=5, timeline=True)), "name", "count") == [("f", 5)]


def test_single_calls_have_their_own_memory_and_components():
    one = np.array([4])
    figures = {name: one * n for n, name in enumerate(("allocated", "net", "peak", "rise"))}
    tables = timeline(
        streams.CallMemory(process=0, device="cpu", serial=one, **figures),
        streams.CallMetric(process=0, name="faults", unit="count", serial=one, value=np.array([9.0])),
    )
    *_, (memory, metrics), last = calls_of(tables, "memory", "metrics")
    assert memory == {"cpu": {"allocated": 0, "net": 4, "peak": 8, "rise": 12}}
    assert (metrics["faults"]["sum"], last) == (9, ({}, {}))


def test_library_frames_fold_into_the_call_that_entered_them():
    def timed(id, parent, name, ms, self_ms, **fields):
        return call(id, parent, name, time_ns=ms * MS, self_ns=self_ms * MS, **fields)

    tables = built(
        timed(1, None, "train", 100, 10),
        timed(2, 1, "enter", 90, 5, library=True),
        timed(3, 2, "_inner", 45, 25, library=True),
        timed(4, 3, "forward", 20, 20),
        timed(5, 2, "decorate.<locals>.wrapper", 40, 10, library=True),
        timed(6, 5, "forward", 30, 30),
        wall_ns=100 * MS,
    )
    text = report(tables, "calls")
    assert "inner" not in text
    assert row_with(text, "enter") == "enter [+2] 1 90.0 ms 40.0 ms 90.0%"
    assert row_with(text, "    forward") == "forward 2 50.0 ms 50.0 ms 50.0%"
    assert len(calls_of(tables, "name")) == 6


def test_a_long_library_call_shows_its_stages():
    def library(id, parent, name, ms):
        return call(id, parent, name, time_ns=ms * MS, library=True)

    tables = built(
        call(1, None, "main", time_ns=1000 * MS),
        library(2, 1, "Trainer.train", 1000),
        library(3, 2, "Trainer.run_epochs", 990),
        library(4, 3, "Trainer.training_step", 800),
        library(5, 4, "Module._call_impl", 300),
        library(6, 5, "Net.forward", 290),
        library(7, 4, "Tensor.backward", 500),
        library(8, 7, "backward", 499),
        library(9, 3, "Trainer.log", 20),
        call(10, 3, "import quick", time_ns=MS),
        call(11, 3, "import slow", time_ns=30 * MS),
        wall_ns=1000 * MS,
    )
    table = report(tables, "calls").partition("Share\n")[2].partition("\n\n")[0]
    assert [re.sub(r"(?<=\S) +1 .*", "", row) for row in table.splitlines()] == [
        "main",
        "  Trainer.train [+3]",
        "    Trainer.training_step [+1]",
        "      Net.forward",
        "      Tensor.backward [+1]",
        "    import slow",
    ]


def test_a_loaders_idle_threads_take_no_share_from_the_main_one():
    feeders = call(2, None, "feed", thread="QueueFeederThread", count=4, time_ns=400 * MS)
    text = report(built(call(1, None, "train", time_ns=100 * MS), feeders, wall_ns=100 * MS), "calls")
    assert (row_with(text, "train"), row_with(text, "feed")) == ("train 1 100 ms 100%", "feed 4 400 ms 100%")


def test_cold_branches_of_a_large_tree_fold_but_the_overflow_row_stays():
    cold = [call(n, 1, f"cold{n}", time_ns=1000) for n in range(10, 1010)]
    tables = built(call(1, None, "main", time_ns=1000 * MS), *cold, call(2, 1, "(more calls)", time_ns=1))
    text = report(tables, "calls")
    assert row_with(text, "...") == "... 1,000 more 1,000 1.00 ms 0.1%"
    assert "(more calls)" in text


def test_every_component_is_shown_however_many():
    metrics = {f"component_{n}": spread(n * MS, n * MS) for n in range(1, 25)}
    metrics |= {"cpu_util": spread(12.5, unit="%"), "page_rss": spread(2**30, unit="B")}
    text = report(built(call(1, None, "f", time_ns=MS, memory=ram(1), metrics=metrics)), "calls")
    assert all(figure in text for figure in ("2.00 ms", "48.0 ms", "12.5%", "1.00 GiB"))
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("depth", "format"), [(900, "text"), *((20_000, format) for format in ("json", "csv", "markdown"))]
)
def test_a_deep_tree_renders(depth, format):
    chain = (call(n, n - 1 if n else None, f"f{n}", time_ns=MS) for n in range(depth))
    assert f"f{depth - 1}" in report(built(*chain), "calls", format)

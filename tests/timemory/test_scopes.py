"""Where `profile` and `marker` file their entries."""

import asyncio
import sys
import threading

import pytest

from proflens.compat.timemory.bundle import marker
from proflens.compat.timemory.profiler import config, noprofile, profile

pytestmark = pytest.mark.filterwarnings("error")
WALL = ["wall_clock"]


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def leaf():
    return len("")


def test_five_scopes_in_one_process_with_nothing_cleared(timemory, monkeypatch):
    def older_shape():
        return timemory.get()["timemory"]["ranks"][0]["value0"]["graph"]

    def added_by(key, n, components=WALL, **flags):
        before = older_shape()
        with marker(components, key=key), profile(components, **flags):
            print(fibonacci(n))
        assert (sys.getprofile(), older_shape()[-1] in before) == (None, False)
        return [entry for entry in older_shape() if entry not in before]

    def switch(variable, value):
        monkeypatch.setenv(f"TIMEMORY_{variable}_PROFILE", value)
        timemory.settings.parse()

    assert older_shape() == []
    switch("FLAT", "ON")
    assert [entry["depth"] for entry in added_by("flat by variable", 5)] == [0, 0]
    switch("FLAT", "OFF")
    assert added_by("flat by argument", 10, ["cpu_clock", "wall_clock"], flat=True)[-1]["depth"] == 0
    tree = added_by("tree", 25)
    assert [entry["depth"] for entry in tree] == list(range(26)) and older_shape()[-1] == tree[-1]
    assert sum(entry["entry"]["laps"] for entry in tree[1:]) == 242_785
    switch("TIMELINE", "ON")
    for key in ("timeline", "timeline"):
        assert [entry["stats"]["count"] for entry in added_by(key, 5)] == [1] * 16
    switch("TIMELINE", "off")
    merged = added_by("merged", 5)
    assert [entry["stats"]["count"] for entry in merged] == [1, 1, 2, 4, 6, 2] and older_shape()[
        -6:
    ] == merged


def test_the_innermost_scope_applies_and_the_outer_block_goes_on(outline):
    with profile(WALL, key="outer"):
        with profile(WALL, flat=True):
            fibonacci(3)
        with profile(timeline=True, key="each"):
            leaf(), leaf()
            with profile():
                fibonacci(1), fibonacci(1)
        leaf()
    leaf()
    inside = [("each", 1, 1), ("leaf", 2, 1), ("leaf", 2, 1), ("fibonacci", 2, 2), ("leaf", 1, 1)]
    assert outline() == [("outer", 0, 1), *inside, ("fibonacci", 0, 5)]


def test_blocks_recurse_and_each_call_is_recorded_once(outline):
    def keyed(n):
        with profile(WALL, key=f"fib({n})", flat=True):
            return n if n < 2 else keyed(n - 1) + keyed(n - 2)

    @profile("WALL_CLOCK")
    def countdown(n):
        return n and countdown(n - 1)

    keyed(3), countdown(1)
    flat = [("fib(3)", 0, 1), ("keyed", 0, 4), ("fib(2)", 0, 1), ("fib(1)", 0, 2), ("fib(0)", 0, 1)]
    assert outline() == [*flat, ("countdown", 0, 1), ("countdown", 1, 1)]


def test_flat_timeline(outline):
    with profile(WALL, flat=True, timeline=True):
        fibonacci(2)
    assert outline() == [("fibonacci", 0, 1)] * 3


def test_each_component_has_its_own_tree(timemory, outline):
    with (
        profile(WALL),
        marker([timemory.component.cpu_clock], key="cpu"),
        marker(["cpu_clock", *WALL], key="both"),
    ):
        leaf()
    assert outline() == [("both", 0, 1), ("leaf", 1, 1)]
    assert outline("cpu_clock") == [("cpu", 0, 1), ("both", 1, 1)]


def test_a_stop_inside_a_recorded_call_leaves_nothing_open(outline):
    profiler = profile(WALL)

    def tear_down():
        return profiler.stop()

    assert (profiler.start(), profiler.start(), profiler.stop(), tear_down()) == (1, 2, 1, 0)
    with pytest.raises(ZeroDivisionError):
        profile(WALL)(lambda: 1 / 0)()
    assert profiler.runcall(fibonacci, 1) == 1
    leaf()
    assert outline() == [("tear_down", 0, 1), ("fibonacci", 0, 1)]


@pytest.mark.parametrize("timeline", [False, True])
def test_results_inside_an_open_marker(timemory, outline, timeline):
    timemory.settings.timeline_profile = timeline
    with marker(WALL, key="open"), profile(WALL):
        leaf()
        config.skip_functions = ["^(rows|entries)$"]
        assert outline() == [("open", 0, 0), ("leaf", 1, 1)]
        timemory.clear()
        fibonacci(1)
    assert outline() == [("open", 0, 1), ("fibonacci", 1, 1)]


def test_filters_labels_and_depth(timemory, outline):
    def outer():
        return (lambda: leaf())()

    config.trace_c = True
    with profile(WALL), noprofile():
        outer()
    assert outline() == [("outer", 0, 1), ("leaf", 1, 1), ("len", 2, 1)]
    config.skip_functions, config.include_line, config.include_filename = ["^outer$"], True, True
    timemory.settings.max_depth = 1
    assert outline() == [(f"[leaf][test_scopes.py:{leaf.__code__.co_firstlineno}]", 0, 1)]


def test_threads_merge_unless_kept_apart(timemory, graph):
    work = marker(WALL)(leaf)
    other = threading.Thread(target=work)
    work(), other.start(), other.join()
    assert [(entry["prefix"], entry["entry"]["laps"]) for entry in graph()] == [(">>> leaf", 2)]
    timemory.settings.collapse_threads = False
    assert [entry["prefix"] for entry in graph()] == ["|0>>> leaf", "|1>>> leaf"]


def test_a_decorated_coroutine_is_timed_while_it_runs(graph):
    @marker(WALL)
    async def wait():
        await asyncio.sleep(0.02)

    asyncio.run(wait())
    assert graph()[0]["stats"]["sum"] >= 0.02


def test_nothing_is_recorded_while_disabled_or_against_the_condition(timemory, outline, monkeypatch):
    timemory.disable()
    with marker(WALL, key="off"), profile(WALL):
        leaf()
    timemory.enable()
    monkeypatch.setattr(profile, "_condition", None)
    profile.condition(lambda: False)
    with profile(WALL):
        leaf()
    assert outline() == []


def test_a_tree_900_deep(timemory, graph, tmp_path):
    def descend(n):
        return n and descend(n - 1)

    with profile(WALL):
        descend(899)
    assert graph()[-1]["depth"] == 899 and timemory.get_text().count("descend") == 900
    timemory.settings.output_path = str(tmp_path)
    timemory.finalize()
    assert (tmp_path / "wall.tree.json").read_text().count("descend") == 900


def test_trace_lists_the_lines_of_functions_entered_inside(timemory, outline):
    def loop():
        for _ in range(3):
            leaf()

    with timemory.trace(WALL), timemory.trace.trace():
        loop()
    timemory.trace.Tracer()(leaf)()
    rows = [(label.split("[")[0].strip(), depth, count) for label, depth, count in outline()]
    assert rows == [('return len("")', 0, 4), ("for _ in range(3):", 0, 4), ("leaf()", 0, 3)]
    assert outline()[0][0].endswith(f"[leaf][test_scopes.py:{leaf.__code__.co_firstlineno + 1}]")

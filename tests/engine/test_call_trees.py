import asyncio
import collections
import contextlib
import contextvars
import cProfile
import dataclasses
import functools
import json
import math
import signal
import sys

import pytest
from programs import calls, line, path_of

import proflens


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def tree_of(work, *measures, **options):
    with proflens.record(*measures or ["calls"], **options) as run:
        work()
    return run.profile.to_dict()


def test_a_node_has_count_total_self_and_spread(advance):
    def leaf(amount):
        advance(amount)

    def branch():
        advance(7)
        for amount in (10, 20, 60):
            leaf(amount)

    report = tree_of(branch)
    [top], [node] = calls(report, "branch"), calls(report, "leaf")
    assert (top["count"], top["time_ns"], top["self_ns"], top["depth"]) == (1, 97, 7, 0)
    assert (node["count"], node["time_ns"], node["min_ns"], node["max_ns"]) == (3, 90, 10, 60)
    assert (node["stddev_ns"], node["parent"], node["line"]) == (26, top["id"], leaf.__code__.co_firstlineno)


def test_merged_flat_and_timeline_file_the_same_calls():
    assert [row["count"] for row in calls(tree_of(lambda: fib(5)), "fib")] == [1, 2, 4, 6, 2]
    assert [(row["count"], row["depth"]) for row in calls(tree_of(lambda: fib(5), flat=True), "fib")] == [
        (15, 0)
    ]
    timeline = calls(tree_of(lambda: fib(3), timeline=True), "fib")
    assert [(row["count"], row["depth"]) for row in timeline] == [(1, 1), (1, 2), (1, 3), (1, 3), (1, 2)]
    both = calls(tree_of(lambda: fib(3), timeline=True, flat=True), "fib")
    assert [(row["count"], row["depth"]) for row in both] == [(1, 0)] * 5


def test_each_call_of_a_timeline_has_its_own_memory():
    def allocate(size):
        bytearray(size)

    report = tree_of(lambda: [allocate(10**6), allocate(10**7)], "calls", "memory", timeline=True)
    assert [round(row["memory"]["cpu"]["rise"], -5) for row in calls(report, "allocate")] == [10**6, 10**7]


def test_max_depth_cuts_the_tree_but_not_the_lines():
    report = tree_of(lambda: fib(10), "time", max_depth=3)
    assert max(row["depth"] for row in report["calls"]) == 2
    assert line(report, "return n if")["hits"] == 177


@pytest.mark.parametrize("how", ["object", "name"])
def test_the_callees_of_an_excluded_function_move_up(how):
    def middle():
        fib(1)

    excluded = (
        middle if how == "object" else f"{__name__}.{middle.__qualname__}".replace("<locals>.middle", "")[:-1]
    )
    report = tree_of(middle, "time", exclude=[excluded])
    assert [path_of(report, row) for row in report["calls"]] == [["fib"]]
    assert not [row for row in report["lines"] if row["function"].endswith("middle")]


def test_built_in_functions_appear_only_on_request():
    def work():
        sorted([2, 1], key=fib)
        [].append(math.sqrt(4))
        try:
            math.sqrt(-1)
        except ValueError:
            fib(0)

    assert {row["kind"] for row in tree_of(work)["calls"]} == {"function"}
    report = tree_of(work, "c_calls")
    found = {tuple(path_of(report, row)[1:]): (row["kind"], row["count"]) for row in report["calls"]}
    assert found[("sorted", "fib")] == ("function", 2)
    assert found[("math.sqrt",)] == ("native", 2)
    assert found[("list.append",)] == ("native", 1)
    assert found[("fib",)] == ("function", 1)


def test_an_import_is_one_node_and_its_lines_are_still_measured(sandbox, monkeypatch):
    sandbox.write("imported_once.py", "import json\nvalue = json.dumps([1], indent=1)\n")
    monkeypatch.syspath_prepend(sandbox.folder)
    report = tree_of(lambda: __import__("imported_once"), "time")
    del sys.modules["imported_once"]
    assert [row["name"] for row in report["calls"]][1:] == ["import imported_once"]
    assert line(report, "json.dumps")["hits"] == 1


def test_a_library_is_in_the_tree_but_has_lines_only_when_included():
    plain = tree_of(lambda: json.dumps([1]), "time")
    assert calls(plain, "dumps")
    assert {row["file"] for row in plain["lines"]} == {__file__}
    for included in ("json", json, json.dumps, json.__file__, "json.dumps"):
        report = tree_of(lambda: json.dumps([1]), "time", include=included)
        assert "dumps" in {row["function"] for row in report["lines"]}, included
    report = tree_of(lambda: json.dumps([1]), "time", include=["json"], exclude=["json.encoder"])
    assert {row["file"] for row in report["lines"]} == {__file__, json.__file__}


def test_generated_code_is_the_users_only_when_the_user_ran_it():
    def work():
        exec("own = 1", {})
        collections.namedtuple("Pair", "a b")(1, 2)
        dataclasses.make_dataclass("Point", ["x"])(1)
        cProfile.Profile().runctx("theirs = 1", {}, {})

    rows = [row for row in tree_of(work, "lines")["lines"] if row["file"] == "<string>"]
    assert [(row["function"], row["hits"]) for row in rows] == [("<module>", 1)]


def test_a_command_line_program_is_the_users(sandbox):
    program = "import proflens\nwith proflens.record('lines') as r:\n  x = 1\nr.profile.save('c.proflens')"
    sandbox.python("-c", program)
    assert [row["hits"] for row in sandbox.report("c.proflens")["lines"] if row["line"] == 3] == [1]


@pytest.mark.parametrize(
    ("variable", "timeline"), [("PROFLENS_MAX_NODES", False), ("PROFLENS_MAX_EVENTS", True)]
)
def test_past_a_cap_there_is_an_overflow_row_and_a_notice(monkeypatch, advance, variable, timeline):
    def descend(levels):
        advance(1)
        return levels and descend(levels - 1)

    monkeypatch.setenv(variable, "10")
    report = tree_of(lambda: descend(49), timeline=timeline)
    assert len(report["calls"]) <= 11
    assert report["calls"][-1]["name"] == "(more calls)"
    assert sum(row["self_ns"] for row in report["calls"]) == 50
    assert any(variable in notice for notice in report["notices"])


def test_max_depth_counts_the_ranges_of_each_task_apart():
    async def work():
        with proflens.Range("work"):
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(*(work() for _ in range(10)))

    [node] = tree_of(lambda: asyncio.run(main()), "ranges", max_depth=1)["calls"]
    assert node["count"] == 10


def test_a_range_reentered_beyond_max_depth_keeps_its_outer_time(advance):
    shared = proflens.Range("shared")

    def descend(levels):
        with shared:
            if levels:
                descend(levels - 1)
            advance(10)

    [node] = tree_of(lambda: descend(3), "ranges", max_depth=1)["calls"]
    assert (node["count"], node["time_ns"]) == (1, 40)


@pytest.mark.parametrize("measures", ["ranges", "calls", "calls,memory"])
def test_another_task_can_stop_a_range(advance, measures):
    request = proflens.Range("request")

    async def answer():
        advance(5)
        request.stop()

    async def main():
        request.start()
        advance(20)
        await asyncio.create_task(answer())
        advance(1000)

    report = tree_of(lambda: asyncio.run(main()), measures)
    assert [(row["count"], row["time_ns"]) for row in calls(report, "request")] == [(1, 25)]
    assert report["notices"] == []
    assert all(row["self_ns"] == 5 for row in calls(report, "answer"))


def test_a_signal_handler_that_raises_leaves_no_range_open():
    armed, region = [], proflens.Range("pass")

    def interrupt(*_):
        if armed:
            raise armed.pop()

    def work():
        for _ in range(200):
            with contextlib.suppress(ZeroDivisionError):
                with region:
                    armed.append(ZeroDivisionError)
                    # Repeated slowly: on a slow machine, a quick series leaves no time between its signals.
                    signal.setitimer(signal.ITIMER_REAL, 1e-4, 0.1)
                while True:  # on 3.13, the jump back of a loop with a condition is outside the handler
                    with region:
                        pass

    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        report = tree_of(work, "ranges")
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert ([row["name"] for row in report["calls"]], report["notices"]) == (["pass"], [])


def test_a_range_can_be_entered_and_left_by_hand(advance):
    def work():
        with contextlib.ExitStack() as stack:
            stack.enter_context(proflens.Range("stacked"))
            manual = proflens.Range("manual")
            assert callable(manual.__exit__)
            manual.__enter__()
            advance(5)
            manual.__exit__(None, None, None)
            advance(7)

    rows = tree_of(work, "ranges")["calls"]
    assert [(row["name"], row["time_ns"]) for row in rows] == [("stacked", 12), ("manual", 5)]


@pytest.mark.parametrize("measures", ["lines", "time,memory"])
def test_the_line_that_starts_a_recording_has_a_row_if_it_goes_on(advance, measures):
    with proflens.record(measures) as run: advance(5)  # noqa: E701  # fmt: skip
    rows = run.profile.to_dict()["lines"]
    assert [(row["hits"], row["time_ns"]) for row in rows] == [(1, 5)]

    run.start(); advance(7)  # noqa: E702  # fmt: skip
    advance(2)
    assert [row["time_ns"] for row in run.stop().to_dict()["lines"]] == [7, 2, 0]

    run.start()
    assert [row["hits"] for row in run.stop().to_dict()["lines"]] == [1]


@pytest.mark.parametrize("option", ["include", "exclude"])
def test_a_name_that_stands_for_no_code_gets_a_notice(option):
    def notices(*names):
        return tree_of(int, **{option: names})["notices"]

    real = ["json", "json.tool", "json.dumps", "json.encoder.JSONEncoder", "json.decoder:JSONDecoder.decode"]
    assert notices(*real) == []
    misspelt = ["jsno", "json.encodr", "json.dupms", "json.decoder.JSONDecoder.decod"]
    ending = f"so {option[:-1]}ing it had no effect."
    assert sorted(notices(*misspelt)) == sorted(
        f"Nothing named {name!r} was imported, {ending}" for name in misspelt
    )
    [notice] = notices("json.JSONEncoder")
    assert "another name for 'json.encoder.JSONEncoder'" in notice


def test_each_of_many_tasks_keeps_its_own_ranges(advance):
    shared, tasks = proflens.Range("shared"), 2000

    def in_another_context():
        with proflens.Range("nested"):
            advance(1)

    async def work():
        with proflens.Range("outer"), shared:
            await asyncio.sleep(0)
            contextvars.copy_context().run(in_another_context)
            await asyncio.sleep(0)

    async def forgetful():
        proflens.Range("forgotten").start()

    async def main():
        with proflens.Range("main"):
            await asyncio.gather(forgetful(), *(work() for _ in range(tasks)))

    report = tree_of(lambda: asyncio.run(main()), "ranges")
    assert {"/".join(path_of(report, row)): (row["count"], row["time_ns"]) for row in report["calls"]} == {
        "main": (1, tasks),
        "forgotten": (1, tasks),
        "outer": (tasks, tasks * tasks),
        "outer/shared": (tasks, tasks * tasks),
        "outer/shared/nested": (tasks, tasks),
    }
    assert ["'forgotten' was still open" in notice for notice in report["notices"]] == [True]


def test_generated_methods_are_named_after_their_classes():
    first, second = (dataclasses.make_dataclass(name, ["x"], order=True) for name in ("First", "Second"))
    pair = collections.namedtuple("Pair", "a b")
    report = tree_of(lambda: (first(1) < first(2), repr(second(1)), pair(1, 2)))
    assert {row["name"]: row["count"] for row in report["calls"] if row["file"] == "<string>"} == {
        "First.__init__": 2,
        "First.__lt__": 1,
        "Second.__init__": 1,
        "__repr__": 1,  # only its wrapper is given the name of the class
        "Pair.__new__": 1,
    }


def test_generated_wrappers_that_share_their_code_are_not_named_after_the_first():
    names = {"wraps": functools.wraps}
    exec("def decorate(inner): return wraps(inner)(lambda: inner())", names)
    first, second = map(names["decorate"], (dict, list))
    report = tree_of(lambda: (first(), second()))
    generated = {row["name"]: row["count"] for row in report["calls"] if row["file"] == "<string>"}
    assert generated == {"decorate.<locals>.<lambda>": 2}

"""Hit counts are those of sys.settrace, on every engine."""

import asyncio
import inspect
import sys
import threading
from collections import Counter

import greenlet
import pytest
from programs import calls, line
from random_programs import random_program

import proflens


def compiled(source, path):
    namespace = {"__name__": "generated"}
    exec(compile(source, str(path), "exec"), namespace)
    return namespace["main"]


def traced_hits(main, path):
    hits = Counter()

    def trace(frame, event, argument):
        if frame.f_code.co_filename != str(path):
            return None
        if event == "line":
            hits[frame.f_lineno] += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        return main(), hits
    finally:
        sys.settrace(before)


@pytest.mark.parametrize("padding", [0, 300], ids=["short", "long"])
@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_hits_equal_those_of_settrace_on_random_programs(tmp_path, first_seed, padding):
    for seed in range(first_seed, first_seed + 30):
        path = tmp_path / f"seed_{seed}.py"
        path.write_text(source := random_program(seed, padding))
        expected_result, expected = traced_hits(compiled(source, path), path)
        main = compiled(source, path)
        with proflens.record(*[["lines"], ["time", "memory"]][seed % 2]) as run:
            result = main()
        rows = [row for row in run.profile.to_dict()["lines"] if row["file"] == str(path)]
        assert result == expected_result
        assert {row["line"]: row["hits"] for row in rows if row["hits"]} == expected, path


def test_eight_threads_lose_no_hit():
    def work():
        total = 0
        for step in range(50_000):
            total += step

    threads = [threading.Thread(target=work, name=f"worker {number}") for number in range(8)]
    with proflens.record("time", "memory") as run:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    report = run.profile.to_dict()
    assert line(report, "total += step")["hits"] == 400_000
    assert sorted(row["thread"] for row in calls(report, "work")) == [thread.name for thread in threads]


def test_a_thread_that_is_already_running_is_measured_and_may_stop_the_recording():
    waiting, go, profiles = threading.Event(), threading.Event(), []

    def work():
        waiting.set()
        go.wait()
        for step in range(5):
            step += 1
        profiles.append(run.stop())

    thread = threading.Thread(target=work)
    thread.start()
    waiting.wait()
    run = proflens.record("time", "memory").start()
    go.set()
    thread.join()
    assert line(profiles[0].to_dict(), "step += 1")["hits"] == 5


def test_more_threads_than_trees_share_one():
    def work():
        return "in a thread"

    with proflens.record("time") as run:
        for _ in range(300):
            thread = threading.Thread(target=work, name=f"short {_}")
            thread.start()
            thread.join()
    rows = calls(run.profile.to_dict(), "work")
    assert sum(row["count"] for row in rows) == 300
    assert rows[-1]["thread"] == "(other threads)"


def test_an_async_generator_keeps_its_kind_and_counts_each_yield():
    @proflens.profile
    async def produce():
        for number in range(10):
            await asyncio.sleep(0)
            yield number

    async def consume():
        return [item async for item in produce()]

    with proflens.record("time") as run:
        assert asyncio.run(consume()) == list(range(10))
    report = run.profile.to_dict()
    assert inspect.isasyncgenfunction(produce)
    assert line(report, "yield number")["hits"] == 10
    assert sum(row["count"] for row in calls(report, "produce")) == 1


def test_a_generator_answers_as_it_does_unprofiled():
    def generator():
        try:
            received = yield 1
            yield received
        except KeyError:
            yield "caught"
        return "result"

    def transcript():
        first, second = generator(), generator()
        seen = [next(first), first.send("sent"), first.throw(KeyError()), next(second), second.close()]
        with pytest.raises(StopIteration) as stop:
            next(first)
        return [*seen, stop.value.value]

    plain = transcript()
    with proflens.record("time", "memory") as run:
        assert transcript() == plain
    assert sum(row["count"] for row in calls(run.profile.to_dict(), "generator")) == 2


def test_greenlets_keep_their_own_lines_and_callers():
    def switch_to(other):
        other.switch()

    def ping():
        for _ in range(100):
            switch_to(second)

    def pong():
        for _ in range(100):
            first.switch()

    with proflens.record("time", "memory") as run:
        first, second = greenlet.greenlet(ping), greenlet.greenlet(pong)
        first.switch()
    second.switch()
    report = run.profile.to_dict()
    assert line(report, "switch_to(second)")["hits"] == line(report, "other.switch()")["hits"] == 100
    [switching], [pinging], [ponging] = (calls(report, name) for name in ("switch_to", "ping", "pong"))
    assert (switching["parent"], switching["count"], ponging["parent"]) == (pinging["id"], 100, None)


@pytest.mark.parametrize("stack", [0, 256 * 1024])
def test_recursion_deeper_than_the_c_stack_survives_with_exact_hits(sandbox, stack):
    report = sandbox.run(
        f"""
        import sys, threading
        sys.setrecursionlimit(200_100)
        def down(n):
            return down(n - 1) + 1 if n else 0
        threading.stack_size({stack})
        thread = threading.Thread(target=down, args=[200_000])
        thread.start()
        thread.join()
        """,
        "--max-depth=50",
    )
    assert line(report, "return down")["hits"] == 200_001

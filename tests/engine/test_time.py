"""Where time is charged, on a clock that moves only when the test says so."""

import asyncio

import pytest
from programs import calls, line, path_of

import proflens


def test_a_line_includes_its_callees_and_self_time_leaves_out_measured_ones(advance):
    def callee():
        advance(30)

    with proflens.record("time") as run:
        for _ in range(2):
            callee(), advance(5)
    report = run.profile.to_dict()
    assert line(report, "callee(), ")["time_ns"] == 70
    assert line(report, "advance(30)")["time_ns"] == 60
    assert {row.source.strip(): row.self_ns for row in run.profile._tables.lines if row.self_ns} == {
        "callee(), advance(5)": 10,
        "advance(30)": 60,
    }


def test_recursion_counts_once(advance):
    def descend(levels):
        advance(50)
        if levels > 1:
            descend(levels - 1)

    with proflens.record("time") as run:
        descend(6)
    report = run.profile.to_dict()
    assert line(report, "advance(50)")["time_ns"] == 300
    assert line(report, "descend(levels - 1)")["time_ns"] == 250
    [function] = [row for row in report["functions"] if row["name"].endswith("descend")]
    assert (function["calls"], function["time_ns"]) == (6, 300)


def test_a_comprehension_is_part_of_its_line_and_counts_once(advance):
    with proflens.record("time") as run:
        [advance(10) for _ in range(3)], sum(advance(1) or 0 for _ in range(4))
    row = line(run.profile.to_dict(), "[advance(10)")
    assert (row["time_ns"], row["function"]) == (
        34,
        "test_a_comprehension_is_part_of_its_line_and_counts_once",
    )


def test_a_generator_is_not_charged_while_it_is_suspended(advance):
    def produce():
        for _ in range(3):
            advance((yield advance(1)) or 2)

    with proflens.record("time") as run:
        for _ in produce():
            advance(100)
    report = run.profile.to_dict()
    assert (line(report, "yield")["time_ns"], line(report, "yield")["wait_ns"]) == (9, 0)
    assert [(row["count"], row["time_ns"]) for row in calls(report, "produce")] == [(1, 9)]


def test_overlapping_awaits_each_count_their_own_wait(advance):
    async def wait_for(event):
        advance(1)
        await event.wait()

    async def main():
        events = [asyncio.Event() for _ in range(3)]
        tasks = [asyncio.create_task(wait_for(event)) for event in events]
        await asyncio.sleep(0)
        for event, task in zip(events, tasks, strict=True):
            advance(100)
            event.set()
            await task

    with proflens.record("time") as run:
        asyncio.run(main())
    report = run.profile.to_dict()
    waiting = line(report, "await event.wait()")
    assert (waiting["hits"], waiting["time_ns"], waiting["wait_ns"]) == (3, 0, 102 + 201 + 300)
    [node] = calls(report, "wait_for")
    assert (node["count"], node["time_ns"], node["wait_ns"]) == (3, 3, 603)
    assert "main" not in path_of(report, node)


def test_real_sleeps_read_true_and_the_overhead_is_a_part_of_the_time():
    async def nap(seconds):
        await asyncio.sleep(seconds)

    async def main():
        await asyncio.gather(nap(0.1), nap(0.2), nap(0.3))

    with proflens.record("time") as run:
        started = asyncio.new_event_loop()
        before = started.time()
        started.run_until_complete(main())
        elapsed = (started.time() - before) * 1e9
        started.close()
        for step in range(10_000):
            step += 1
    report = run.profile.to_dict()
    napping = line(report, "await asyncio.sleep")  # its timer starts a moment before it begins to wait
    assert 0.599e9 < napping["time_ns"] + napping["wait_ns"] <= 3 * elapsed
    assert 0.299e9 < line(report, "run_until_complete")["time_ns"] <= elapsed * 1.001
    assert 0 < line(report, "step += 1")["overhead_ns"] <= line(report, "step += 1")["time_ns"]


def test_an_exception_closes_the_frames_that_it_leaves(advance):
    def fail():
        advance(7)
        raise KeyError

    with proflens.record("time") as run:
        with pytest.raises(KeyError):
            fail()
        advance(100)
    report = run.profile.to_dict()
    assert (line(report, "    fail()")["time_ns"], calls(report, "fail")[0]["time_ns"]) == (7, 7)


def test_recordings_overlap_without_disturbing_each_other(advance):
    def work(amount):
        advance(amount)

    outer = proflens.record("time").start()
    work(1)
    inner = proflens.record("lines", "memory").start()
    work(10)
    outer.stop()
    work(100)
    inner.stop()
    assert line(outer.profile.to_dict(), "advance(amount)")["time_ns"] == 11
    assert line(inner.profile.to_dict(), "advance(amount)")["time_ns"] == 110
    assert [row["name"].split(".")[-1] for row in outer.profile.to_dict()["calls"]] == ["work"]


def test_what_was_not_asked_for_is_absent():
    def work():
        return [0] * 1000

    reports = {}
    for measure in ("lines", "calls", "memory", "ranges"):
        with proflens.record(measure) as run:
            work()
        reports[measure] = run.profile.to_dict()
    assert (reports["lines"]["calls"], reports["lines"]["memory"]) == ([], {})
    # A line has a row under any measure if the resident size happened to change there.
    assert all(row["resident"] and row["hits"] is row["time_ns"] is None for row in reports["calls"]["lines"])
    assert not line(reports["lines"], "* 1000")["memory"]
    assert line(reports["memory"], "* 1000")["time_ns"] is None
    assert reports["ranges"]["lines"] == reports["ranges"]["calls"] == []

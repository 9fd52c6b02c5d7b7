"""Where samples are charged. The clock moves, and a sample is taken, only when the test says so."""

import asyncio
import dataclasses
import sys
import textwrap

import greenlet
import pytest
from programs import MS, calls, findings, line, needs_gil, path_of
from sampling import state_number, states

import proflens


def test_a_sample_weighs_the_time_since_the_last_and_nothing_is_taken_off(advance, tick):
    def callee():
        advance(30), tick()

    with proflens.record() as run:
        for _ in range(2):
            callee(), advance(5), tick()
    report = run.profile.to_dict()
    outer, inner = line(report, "callee(), "), line(report, "advance(30)")
    assert [(row["time_ns"], row["self_ns"], row["samples"]) for row in (outer, inner)] == [
        (70, 10, 4),
        (60, 60, 2),
    ]
    assert (inner["hits"], inner["overhead_ns"] or 0, states(inner)) == (None, 0, {"python": 60})
    [call] = calls(report, "callee")
    assert (call["time_ns"], call["count"], call["min_ns"], call["parent"]) == (60, None, None, None)


def test_recursion_counts_once_for_a_line_and_adds_a_level_to_the_tree(advance, tick):
    def descend(levels):
        advance(50), tick()
        if levels > 1:
            descend(levels - 1)

    with proflens.record() as run:
        descend(4)
    report = run.profile.to_dict()
    assert (line(report, "advance(50)")["time_ns"], line(report, "descend(levels - 1)")["time_ns"]) == (
        200,
        150,
    )
    assert [row["time_ns"] for row in calls(report, "descend")] == [200, 150, 100, 50]


def test_a_stack_too_deep_to_read_keeps_its_innermost_line(advance, tick):
    def descend(levels):
        return descend(levels - 1) if levels else bottom()

    def bottom():
        advance(40), tick()

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(5000)
    try:
        with proflens.record() as run:
            descend(3000)
    finally:
        sys.setrecursionlimit(limit)
    assert line(run.profile.to_dict(), "advance(40)")["self_ns"] == 40


def test_a_full_table_of_stacks_keeps_every_line(advance, tick, monkeypatch):
    def branch(levels):
        if not levels:
            return advance(1), tick()
        branch(levels - 1)
        return branch(levels - 1)

    monkeypatch.setenv("PROFLENS_MAX_NODES", "50")
    with proflens.record() as run:
        branch(9)
    assert line(run.profile.to_dict(), "advance(1)")["self_ns"] == 512
    assert len(run.profile._tables.stacks[0].parent) < 60


def test_nested_recordings_each_get_their_own_stretch_and_code(advance, tick):
    def work():
        advance(10), tick()

    with proflens.record() as outer:
        work()
        with proflens.record(exclude=work) as inner:
            work(), "inside"
        work()
    assert line(outer.profile.to_dict(), "advance(10)")["time_ns"] == 30
    report = inner.profile.to_dict()
    assert (line(report, '"inside"')["self_ns"], calls(report, "work")) == (10, [])


def test_library_frames_are_calls_and_can_be_included(advance, tick):
    class Sampled(str):
        def splitlines(self, keep):
            advance(10), tick()
            return [self]

    for include, has_lines in (((), False), ("textwrap", True), (textwrap.indent, True)):
        with proflens.record(include=include) as run:
            textwrap.indent(Sampled("x"), " ")
        report = run.profile.to_dict()
        assert path_of(report, calls(report, "splitlines")[0])[0] == "indent"
        assert any(row["file"] == textwrap.__file__ for row in report["lines"]) == has_lines


def test_a_generated_method_bears_its_class_s_name(advance, tick):
    @dataclasses.dataclass
    class Point:
        def __post_init__(self):
            advance(1), tick()

    with proflens.record() as run:
        for _ in range(20):  # until the interpreter has specialised the call
            Point()
    report = run.profile.to_dict()
    [row] = calls(report, "__post_init__")
    assert (path_of(report, row), row["time_ns"]) == (["Point.__init__", "Point.__post_init__"], 20)


def test_code_at_a_reused_address_is_not_taken_for_the_last(advance, tick):
    with proflens.record() as run:
        for number in range(1, 30):
            exec(
                compile(f"advance({number}), tick()", f"<snippet {number}>", "exec"),
                {"advance": advance, "tick": tick},
            )
    found = {
        row["file"]: row["time_ns"] for row in run.profile.to_dict()["lines"] if "snippet" in row["file"]
    }
    assert found == {f"<snippet {number}>": number for number in range(1, 30)}


def test_an_import_is_told_from_work_by_the_stack(advance, tick, sandbox, monkeypatch):
    body = "from proflens.recorder import _native\n_native.advance_clock(900_000_000), _native.tick()\n"
    sandbox.write("site-packages/slow_to_import.py", body)
    monkeypatch.syspath_prepend(sandbox.folder / "site-packages")
    with proflens.record() as run:
        __import__("slow_to_import")
        __import__("sys"), advance(100 * MS), tick()
    del sys.modules["slow_to_import"]
    report = run.profile.to_dict()
    assert [(row["name"], row["time_ns"]) for row in report["calls"]] == [("import slow_to_import", 900 * MS)]
    assert [row["line"] for row in findings(report, "hot_line")] == [line(report, "advance(100")["line"]]


def test_ranges_keep_exact_counts_and_hold_the_samples_inside(advance, tick):
    def inside():
        advance(10), tick()

    def begin():
        kept.start()

    def step():
        with proflens.Range("with"):
            inside()
        begin()
        inside()
        kept.stop()

    kept = proflens.Range("started elsewhere")
    with proflens.record() as run:
        for _ in range(3):
            step()
    report = run.profile.to_dict()
    assert [(path_of(report, row), row["count"], row["time_ns"]) for row in report["calls"]] == [
        (["step"], None, 60),
        (["step", "with"], 3, 30),
        (["step", "with", "inside"], None, 30),
        (["step", "started elsewhere"], 3, 30),
        (["step", "started elsewhere", "inside"], None, 30),
    ]


def test_awaiting_tasks_keep_their_wait_and_their_ranges(advance, tick):
    async def items(done):
        yield await done.wait()

    async def waiter(done):
        with proflens.Range("waiting"):
            async for _ in items(done):
                pass

    def compute():
        advance(100), tick()

    async def main():
        done = asyncio.Event()
        tasks = [asyncio.create_task(waiter(done)) for _ in range(100)]
        await asyncio.sleep(0)
        compute()
        done.set()
        await asyncio.gather(*tasks)

    with proflens.record() as run:
        asyncio.run(main())
    report = run.profile.to_dict()
    # A few tasks stand for all, and the running one may be among them.
    for text in ("async for", "await done.wait()"):
        assert (line(report, text)["wait_ns"], line(report, text)["time_ns"]) == (
            pytest.approx(10_000, 0.04),
            0,
        )
    assert "waiting" not in path_of(report, calls(report, "compute")[0])
    assert sum(row["count"] for row in calls(report, "waiting")) == 100


def test_switched_out_greenlets_get_no_samples(advance, tick):
    def parked():
        with proflens.Range("parked"):
            home.switch()

    def working():
        advance(10), tick()

    home = greenlet.getcurrent()
    with proflens.record() as run:
        others = [greenlet.greenlet(parked) for _ in range(3)]
        for other in others:
            other.switch()
        working()
        for other in others:
            other.switch()
    report = run.profile.to_dict()
    assert [row["source"].strip() for row in report["lines"] if row["self_ns"]] == ["advance(10), tick()"]
    assert path_of(report, calls(report, "working")[0]) == ["working"]


@needs_gil
def test_traced_rows_get_states_that_add_up_to_their_time(advance, tick):
    def work():
        advance(30), tick(), advance(10), tick(state_number("io")), advance(40)

    with proflens.record("time") as run:
        work()
    report = run.profile.to_dict()
    for row in (line(report, "advance(30)"), calls(report, "work")[0]):
        assert (row["self_ns"], states(row)) == (80, {"python": 60, "io": 20})


def test_a_long_run_keeps_every_nanosecond_in_a_bounded_number_of_buckets(advance, tick):
    def rows_after(seconds):
        with proflens.record() as run:
            for _ in range(seconds):
                advance(600 * MS), tick()
                advance(400 * MS), tick()
        report, [samples] = run.profile.to_dict(), run.profile._tables.samples
        assert line(report, "advance(600")["time_ns"] == seconds * 600 * MS
        assert samples.end_ns[-1] - samples.start_ns[-1] <= 1000 * MS  # the recent past stays sharp
        return len(samples.stack)

    assert rows_after(5000) <= 1.1 * rows_after(500)


@pytest.mark.parametrize(("options", "hits"), [({}, None), ({"timeline": True}, 1), ({"max_depth": 3}, 1)])
@needs_gil
def test_options_that_need_events_imply_exact(advance, tick, options, hits):
    with proflens.record(**options) as run:
        advance(1), tick()
    assert line(run.profile.to_dict(), "advance(1)")["hits"] == hits


def test_samples_cannot_be_flat():
    with pytest.raises(proflens.ProflensError, match="flat needs traced calls"):
        proflens.record("samples", flat=True)

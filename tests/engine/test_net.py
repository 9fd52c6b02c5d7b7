"""A call's net memory is what it leaves behind, once its variables are gone."""

import asyncio
import sys

import pytest
from programs import MIB, calls

import proflens


def near(size):
    return pytest.approx(size, abs=64 * 1024)


def nets(report, name):
    """In the table of functions, and in the call tree."""
    rows = [row for row in report["functions"] if row["name"].rpartition(".")[2] == name]
    return [sum(row["memory"]["cpu"]["net"] for row in found) for found in (rows, calls(report, name))]


def work():
    scratch = bytearray(8 * MIB)
    return scratch[:MIB]


@pytest.mark.parametrize("options", [{}, {"flat": True}, {"timeline": True}, {"metrics": "cpu_clock"}])
def test_variables_do_not_count_but_the_result_does(options):
    with proflens.record("memory", **options) as run:
        for _ in range(3):
            result = work()  # frees the one before
        work()
        result = max("a", key=lambda _: len(work()))  # called from C
    assert result == "a"
    assert nets(run.profile.to_dict(), "work") == [near(5 * MIB)] * 2


def test_each_call_of_a_timeline_has_its_own_net():
    with proflens.record("memory", timeline=True) as run:
        work(), work()
    assert [row["memory"]["cpu"]["net"] for row in calls(run.profile.to_dict(), "work")] == [near(MIB)] * 2


def test_each_of_two_recordings_sees_the_release():
    with proflens.record("memory") as outer, proflens.record("memory", "c_calls") as inner:
        work()
    assert nets(outer.profile.to_dict(), "work") + nets(inner.profile.to_dict(), "work") == [near(MIB)] * 4


def test_generators_coroutines_recursion_and_finalizers():
    class Finalized:
        def __del__(self):
            work()

    def generator():
        block = bytearray(4 * MIB)
        yield len(block)

    async def coroutine():
        block = bytearray(4 * MIB)
        await asyncio.sleep(0)
        return len(block)

    def recursive(depth):
        block = bytearray(4 * MIB)
        return depth and len(block) + recursive(depth - 1)

    def finalizing():
        first, block = Finalized(), bytearray(4 * MIB)
        return len(block) + len(vars(first))

    with proflens.record("memory") as run:
        sum(generator()), asyncio.run(coroutine()), recursive(3), finalizing()
    report = run.profile.to_dict()
    for name in ("generator", "coroutine", "recursive", "finalizing", "__del__"):
        assert nets(report, name) == [near(0)] * 2, name


def test_a_frame_that_lives_on_keeps_its_variables():
    def failing():
        block = bytearray(4 * MIB)
        raise ValueError(len(block))

    def keeping():
        block = bytearray(4 * MIB)  # noqa: F841
        return sys._getframe()

    with proflens.record("memory") as run:
        with pytest.raises(ValueError) as raised:
            failing()
        frame = keeping()
    report = run.profile.to_dict()
    assert nets(report, "failing") + nets(report, "keeping") == [near(4 * MIB)] * 4
    assert list(frame.f_locals) == list(raised.traceback[-1].frame.f_locals) == ["block"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
@pytest.mark.parametrize("keeps", [False, True])
def test_a_debugger_reads_the_variables_at_a_return(keeps):
    monitoring, seen, frames = sys.monitoring, [], []

    def on_return(code, offset, value):
        seen.append(len(sys._getframe(1).f_locals["scratch"]))
        frames.extend([sys._getframe(1)] * keeps)

    def forget():
        frames.clear()

    monitoring.use_tool_id(monitoring.DEBUGGER_ID, "debugger")
    try:
        monitoring.register_callback(monitoring.DEBUGGER_ID, monitoring.events.PY_RETURN, on_return)
        monitoring.set_local_events(monitoring.DEBUGGER_ID, work.__code__, monitoring.events.PY_RETURN)
        with proflens.record("memory") as run:
            work()
            forget()
    finally:
        monitoring.set_local_events(monitoring.DEBUGGER_ID, work.__code__, 0)
        monitoring.register_callback(monitoring.DEBUGGER_ID, monitoring.events.PY_RETURN, None)
        monitoring.free_tool_id(monitoring.DEBUGGER_ID)
    assert seen == [8 * MIB]
    assert nets(run.profile.to_dict(), "work") == [near(9 * MIB if keeps else MIB)] * 2

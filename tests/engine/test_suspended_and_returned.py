"""What is charged to a call that is switched out, waits in a range, or has just returned."""

import asyncio

import greenlet
import pytest
from programs import MIB, calls, line

import proflens

SLACK = 300_000


def function(report, name):
    [row] = [row for row in report["functions"] if row["name"].endswith(name)]
    return row


def nets(report, name):
    rows = [function(report, name), *calls(report, name)]
    return [round(row["memory"]["cpu"]["net"] / MIB) for row in rows]


class Finalized:
    def __del__(self):
        len(str(self))


def load():
    first, scratch = Finalized(), bytearray(8 * MIB)
    return bytes(2 * MIB) if first and scratch else None


@pytest.mark.parametrize("measure", ["samples", "exact"])
def test_net_leaves_out_the_variables_that_die_at_the_return(measure):
    with proflens.record(measure) as run:
        kept = [load(), load(), load()]
        kept = load()  # what the caller lets go is not the callee's
    report = run.profile.to_dict()
    assert nets(report, "load") == [8, 8] and kept
    assert line(report, "what the caller lets go")["memory"]["cpu"]["net"] == pytest.approx(
        -4 * MIB, abs=SLACK
    )


def test_net_under_tracing_covers_small_objects_coroutines_and_single_calls():
    def count():
        numbers = [float(n) for n in range(100_000)]
        return len(numbers)

    async def fetch():
        body = bytearray(8 * MIB)
        await asyncio.sleep(0)
        return len(body)

    with proflens.record("exact") as run:
        count(), asyncio.run(fetch())
        max([bytearray(4 * MIB), b""], key=lambda data: len(data))
    report = run.profile.to_dict()
    assert nets(report, "count") == nets(report, "fetch") == [0, 0]
    assert abs(calls(report, "<lambda>")[0]["memory"]["cpu"]["net"]) < 1000
    with proflens.record("exact", timeline=True) as run:
        load(), load()
    assert [round(row["memory"]["cpu"]["net"] / MIB) for row in calls(run.profile.to_dict(), "load")] == [
        2,
        2,
    ]


def test_a_greenlet_is_charged_only_while_it_runs(advance):
    kept = []

    def pause():
        home.switch()

    def serve():
        with proflens.Range("request"):
            advance(10), kept.append(bytes(MIB))
            pause()
            advance(1)

    home = greenlet.getcurrent()
    with proflens.record("exact") as run:
        servers = [greenlet.greenlet(serve) for _ in range(5)]
        for server in 2 * servers:
            server.switch()
            advance(100), kept.append(bytes(2 * MIB))
    report = run.profile.to_dict()
    [serving], [request] = calls(report, "serve"), calls(report, "request")
    assert (serving["count"], serving["time_ns"], serving["self_ns"]) == (5, 55, 0)
    assert function(report, "serve")["time_ns"] == request["self_ns"] == 55
    assert request["time_ns"] - request["wait_ns"] == 55
    paused = line(report, "home.switch()")
    assert (paused["hits"], paused["time_ns"], paused["wait_ns"]) == (5, 0, serving["wait_ns"])
    assert line(report, "server.switch()")["time_ns"] == 0
    assert nets(report, "serve") == [5, 5] and round(request["memory"]["cpu"]["net"] / MIB) == 5


def test_a_range_across_an_await_has_only_its_own_tasks_memory(sandbox):
    source = """
        import asyncio, contextlib, proflens
        kept = []
        @contextlib.asynccontextmanager
        async def named(name):
            with proflens.Range(name):
                yield
        async def small():
            with proflens.Range("small"):
                kept.append(bytes(2**20))
                await asyncio.sleep(0)
        async def large():
            async with named("large"):
                await asyncio.sleep(0)
                kept.append(bytes(2**23))
        proflens.profile(lambda: 1)()
        async def main():
            await asyncio.gather(*[kind() for kind in (large, small, small) for _ in range(2)])
        asyncio.run(main())
    """
    env = {"PROFLENS": "time,memory", "PROFLENS_SAVE_FILE": "out.proflens"}
    sandbox.python(sandbox.write("program.py", source), env=env)
    report = sandbox.report("out.proflens")
    found = [row for name in ("small", "large") for row in calls(report, name)]
    assert [(row["count"], round(row["memory"]["cpu"]["net"] / MIB)) for row in found] == [(4, 4), (2, 16)]

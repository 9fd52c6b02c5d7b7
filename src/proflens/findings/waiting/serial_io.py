"""A loop that waits for one request after another, while nothing else goes on."""

import ast
from collections.abc import Iterator

import numpy as np

from proflens.analysis.source import independence
from proflens.analysis.source.nodes import called_name
from proflens.analysis.source.statements import ForLoop, statements_of
from proflens.analysis.time.loops import Passes, passes_of
from proflens.analysis.time.sampled_run import SampledProcess, SampledRun, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.libraries import NO_REQUESTS, PROCESS_POOLS, REQUESTS, matching
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import ON_A_CORE
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE, _LEAST_NS = 0.5, 0.5e9
_LEAST_PASSES = 6
_LEAST_WAIT_NS = 2e6  # in each pass
_MOST_CALLS = 4  # of the user's functions, from the loop down to the wait
_MOST_AT_ONCE = 1.3


class SerialIo(Evidence, kw_only=True):
    time_ns: int
    loop: Place
    passes: int | None  # None where it awaits

    def details(self) -> dict[str, object]:
        return {"loop_file": self.loop[0], "loop_line": self.loop[1]}


def detect(tables: Tables) -> Iterator[SerialIo]:
    run = sampled_run(tables)
    mains = [sampled for sampled in run.processes if sampled.process.role == "main"]
    if len(mains) != 1 or tables.steps:
        return
    running_ns = run.total(lambda sampled: sampled.time(ON_A_CORE).sum())
    found = _blocking(tables, run, mains[0]) or _awaiting(tables, run)
    # If the program's own threads or workers compute the answers, more requests at once would only queue.
    idle_ns = run.length_ns - running_ns
    if found and max(_LEAST_NS, _LEAST_SHARE * run.length_ns) <= found.time_ns <= 2 * idle_ns:
        yield found


def _blocking(tables: Tables, run: SampledRun, main: SampledProcess) -> SerialIo | None:
    waits = main.time(["io", "sleep"]) * (main.stacks.owner >= 0) * ~main.inside(matching(PROCESS_POOLS))
    # A server's threads may wait as long as its client does.
    for stack in np.argsort(-waits)[:3].tolist():
        if waits[stack] and (found := _loop_around(tables, main, stack)):
            loop, call = found
            under = main.under(main.on_lines(call.__eq__))
            ns, passes = int(waits[under].sum()), passes_of(tables).get(loop, Passes()).number + 1
            waiting = main.by_bucket(["io", "sleep"], under)
            is_serial = waiting.sum() <= _MOST_AT_ONCE * main.width_ns[waiting > 0].sum()
            if is_serial and _LEAST_PASSES <= passes <= ns / _LEAST_WAIT_NS:
                return _evidence(run, loop, main.lines(stack)[0], ns, passes)
    return None


def _loop_around(tables: Tables, main: SampledProcess, stack: int) -> tuple[ForLoop, Place] | None:
    """The innermost loop, if its passes could wait together; and its line that waits."""
    is_request = main.inside(matching(REQUESTS))[stack]
    sleeps = main.time(["sleep"])[stack] > main.time(["io"])[stack]
    for depth, place in enumerate(main.lines(stack)[:_MOST_CALLS]):
        statement = statements_of(tables).at(place)
        if statement and statement.loops:
            loop = statement.loops[-1]
            # A sleep in the loop itself sets its pace.
            is_lookup = independence.is_a_lookup(loop, statement) and (depth > 0 or not sleeps)
            is_serial = (is_request or is_lookup) and independence.may_overlap(loop, statement)
            return (loop, place) if is_serial else None
    return None


def _awaiting(tables: Tables, run: SampledRun) -> SerialIo | None:
    waiting = sorted((line for line in tables.lines if line.wait_ns), key=lambda line: -(line.wait_ns or 0))
    if not waiting or (waiting[0].wait_ns or 0) > _MOST_AT_ONCE * run.wall_ns:
        return None
    for line in waiting[:10]:
        statement = statements_of(tables).at((line.file, line.line))
        if statement and statement.loops:
            loop = statement.loops[-1]
            awaited = [node.value for node in statement.nodes() if isinstance(node, ast.Await)]
            is_request = isinstance(statement.node, ast.AsyncWith) or any(
                called_name(node) not in (None, *NO_REQUESTS) for node in awaited
            )
            is_lookup = independence.is_a_lookup(loop, statement)
            if is_request and is_lookup and independence.may_overlap(loop, statement):
                return _evidence(run, loop, (line.file, line.line), line.wait_ns or 0, None)
    return None


def _evidence(run: SampledRun, loop: ForLoop, place: Place, ns: int, passes: int | None) -> SerialIo:
    saves_ns = ns - ns // passes if passes else ns
    return SerialIo(
        loop=(loop.file, loop.line),
        passes=passes,
        file=place[0],
        line=place[1],
        gain=run.share(saves_ns),
        time_ns=run.at_most(ns),
        saves_ns=run.at_most(saves_ns),
    )


def describe(serial: SerialIo) -> Words:
    place, loop = labels.place(serial.file, serial.line), labels.place(*serial.loop)
    each = f", about {units.duration(serial.time_ns / serial.passes)} each" if serial.passes else ""
    how = "a `ThreadPoolExecutor`" if serial.passes else "`asyncio.gather`"
    return Words(
        f"The loop at {loop} waits for one call after another{each}, while the CPU is idle. "
        f"{place} waits {units.duration(serial.time_ns)} in all.",
        f"If the calls are independent, overlap them: run them concurrently with {how}, or as one batch.",
    )


RULE = Rule(
    id="serial_io",
    needs=("samples",),
    detect=detect,
    describe=describe,
    checks="serial I/O",
    explains=("hot_line",),
)

"""A line that keeps asyncio's event loop from its other tasks."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from proflens.analysis.source.statements import statements_of
from proflens.analysis.time.sampled_run import SampledProcess, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.libraries import EVENT_LOOP, matching
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.causes import EventLoopHold
from proflens.model.rows import ON_A_CORE
from proflens.model.tables import Tables
from proflens.wording import labels, states, units

# A stall hurts a server that is otherwise idle, so a long one counts from a small share of the run.
_BLOCKED_SHARE, _STALLED_SHARE, _COMPUTING_SHARE = 0.25, 0.03, 0.2
_STALL_NS = 50e6
_MOST = 2


class BlockedLoop(Evidence, kw_only=True):
    time_ns: int
    longest_ns: int
    tasks: int
    state: str
    call: Place  # the coroutine's own line

    def details(self) -> dict[str, object]:
        return {"longest_ns": self.longest_ns, "state": self.state}


def detect(tables: Tables) -> Iterator[BlockedLoop]:
    run = sampled_run(tables)
    by_call: dict[Place, list[tuple[EventLoopHold, Place, float]]] = defaultdict(list)
    for sampled in run.processes:
        is_its_own = sampled.inside(matching(EVENT_LOOP)) | sampled.stacks.is_start_up
        for row in tables.event_loop_holds:
            counts = row.process == sampled.process.id and row.state != "gil" and not is_its_own[row.stack]
            if counts and (call := _call(tables, sampled, row.stack)):
                ns = row.time_ns * run.weights[row.process]
                by_call[call].append((row, sampled.lines(row.stack)[0], ns))
    found = []
    for call, rows in by_call.items():
        ns, longest_ns = sum(ns for *_, ns in rows), max(row.longest_ns for row, *_ in rows)
        worst, place, _ = max(rows, key=lambda triple: triple[2])
        stalls = longest_ns >= _STALL_NS
        if worst.state in ON_A_CORE:
            matters = stalls and run.matters(ns, _COMPUTING_SHARE)
        else:
            matters = run.matters(ns, _STALLED_SHARE if stalls else _BLOCKED_SHARE)
        if matters:
            found.append(
                BlockedLoop(
                    longest_ns=longest_ns,
                    tasks=max(row.other_tasks for row, *_ in rows),
                    state=worst.state,
                    call=call,
                    file=place[0],
                    line=place[1],
                    victims=(call, *(place for _, place, _ in rows)),
                    gain=run.share(ns),
                    time_ns=run.at_most(ns),
                    saves_ns=run.at_most(ns),
                )
            )
    yield from sorted(found, key=lambda blocked: -blocked.time_ns)[:_MOST]


def _call(tables: Tables, sampled: SampledProcess, stack: int) -> Place | None:
    """The innermost line of a coroutine or a callback. A notebook's cell is neither."""
    for above in sampled.path(stack):
        if sampled.frame(above).category == "user":
            place = sampled.frame(above).file, int(sampled.numbers[above])
            statement = statements_of(tables).at(place)
            is_callback = matching(EVENT_LOOP)(sampled.frame(sampled.stacks.parent[above]))
            if is_callback or (statement and isinstance(statement.scope, ast.AsyncFunctionDef)):
                return place
        elif matching(EVENT_LOOP)(sampled.frame(above)) and sampled.frame(above).name == "Handle._run":
            break
    return None


def describe(blocked: BlockedLoop) -> Words:
    place = labels.place(blocked.file, blocked.line)
    if blocked.call != (blocked.file, blocked.line):
        place = f"{place}, called from {labels.place(*blocked.call)},"
    return Words(
        f"{place} blocks the event loop for {units.duration(blocked.time_ns)}, "
        f"{states.ACTIVITIES[blocked.state]} for up to {units.duration(blocked.longest_ns)} at a time. "
        f"Meanwhile up to {units.counted(blocked.tasks, 'other task')} cannot run.",
        "Run it in a process pool with `run_in_executor`, or `await asyncio.sleep(0)` between its parts."
        if blocked.state in ("python", "gc")
        else "Await an asynchronous version of the call, or run it with `await asyncio.to_thread(...)`.",
    )


RULE = Rule(
    id="blocked_event_loop",
    needs=("samples", "event_loop_holds"),
    detect=detect,
    describe=describe,
    checks="the event loop",
    explains=("hot_line", "serial_io"),
)

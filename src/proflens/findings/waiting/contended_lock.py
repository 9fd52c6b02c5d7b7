"""Threads that queue for a lock, and what its holder does meanwhile.

A plain lock records no owner. In the user's code, the holder is the thread inside a `with` of the same name;
in a library, the thread that is further on in the same function.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from proflens.analysis.source import scopes
from proflens.analysis.source.locks import Lock, held_at, taken_at
from proflens.analysis.source.statements import Statements, statements_of
from proflens.analysis.time.sampled_run import (
    SampledProcess,
    SampledRun,
    heaviest_path,
    sampled_run,
)
from proflens.analysis.time.stacks import Frame, Place
from proflens.findings.libraries import CONDITION_WAIT, OTHER_WAITS, SIGNALS, TAKES_A_LOCK, matching
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.nesting import Mask, nearest, pick
from proflens.model.rows import BLOCKED, ON_A_CORE
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.wording import labels, states, units

_LEAST_SHARE = 0.4
_HOLDING = (*ON_A_CORE, *BLOCKED, "gpu")  # a holder that waits for the GIL or for a core is itself a victim
_MOST_HOLDERS = 1.3  # on average; more means a semaphore, or a lock for each of several objects


class ContendedLock(Evidence, kw_only=True):
    time_ns: int  # that it was held
    waited_ns: int
    lock: str  # its expression, or the library function that takes it
    is_own: bool
    state: str  # the holder's usual one

    def details(self) -> dict[str, object]:
        return {"waited_ns": self.waited_ns, "state": self.state}


class _Queue(NamedTuple):
    lock: str
    is_own: bool
    waiters: Callable[[SampledProcess], Mask]
    holders: Callable[[SampledProcess], Mask]


def detect(tables: Tables) -> Iterator[ContendedLock]:
    run = sampled_run(tables)
    waits = {s: s.time(["lock"]) * ~s.inside(matching(SIGNALS)) for s in run.processes}
    if not run.matters(sum(int(ns.sum()) for ns in waits.values()), _LEAST_SHARE):
        return
    for queue in (*_own_locks(statements_of(tables), run, waits), *_library_locks(waits)):
        if found := _judged(run, queue, waits):
            yield found


def _own_locks(source: Statements, run: SampledRun, waits: dict[SampledProcess, Column]) -> Iterator[_Queue]:
    def locks(find: Callable[..., list[Lock]], place: Place) -> list[Lock]:
        module = source.module(place[0])
        return [*find(module, place[1]), *_managers(module, place[1], find is held_at)] if module else []

    def taken_on_the_way(place: Place) -> list[Lock]:
        """A context manager of the user's can take the lock for its caller."""
        return [lock for line in heaviest_path(waits, place)[:2] for lock in locks(taken_at, line)]

    def queue(wanted: list[Lock]) -> _Queue:
        def has(find: Callable[..., list[Lock]]) -> Callable[[Place], bool]:
            return lambda place: any(lock.may_be(other) for lock in locks(find, place) for other in wanted)

        def waiters(sampled: SampledProcess) -> Mask:
            return pick(sampled.on_lines(has(taken_at)), sampled.stacks.owner, False)

        def holders(sampled: SampledProcess) -> Mask:
            gave_it_up = sampled.inside(matching(CONDITION_WAIT)) & ~sampled.inside(matching(OTHER_WAITS))
            return sampled.under(sampled.on_lines(has(held_at))) & ~gave_it_up

        return _Queue(wanted[0].text, True, waiters, holders)

    seen: list[Lock] = []
    for place, _ in run.by_line(waits.__getitem__).most_common(3):
        wanted = taken_on_the_way(place) if _takes_a_lock(source, place) else []
        if wanted and not any(wanted[0].may_be(other) for other in seen):
            seen += wanted
            yield queue(wanted)


def _takes_a_lock(source: Statements, place: Place) -> bool:
    module = source.module(place[0])
    return bool(module and taken_at(module, place[1]))


def _managers(module: ast.Module, line: int, in_body: bool) -> Iterator[Lock]:
    """Calls that are entered, as in `with store.transaction():`, on this line or around it."""
    for node in scopes.own_nodes(*scopes.scope_at(module, line).body):
        if isinstance(node, ast.With):
            is_inside = node.body[0].lineno <= line <= (node.end_lineno or 0)
            calls = (item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call))
            if is_inside if in_body else node.lineno == line:
                yield from (Lock(ast.unparse(call.func), node.lineno) for call in calls)


def _library_locks(waits: dict[SampledProcess, Column]) -> Iterator[_Queue]:
    def takers(sampled: SampledProcess) -> np.ndarray:
        return nearest(sampled.stacks.parent, ~sampled.stacks.where(matching(TAKES_A_LOCK)))

    sampled = max(waits, key=lambda one: int(waits[one].sum()))
    taker = int(takers(sampled)[np.argmax(waits[sampled])])
    frame, number = sampled.frame(taker), sampled.numbers[taker]

    def waiters(sampled: SampledProcess) -> Mask:
        return pick(sampled.stacks.where(frame.__eq__) & (sampled.numbers == number), takers(sampled), False)

    def holders(sampled: SampledProcess) -> Mask:
        return sampled.under(sampled.stacks.where(frame.__eq__) & (sampled.numbers > number))

    if frame.category == "library":
        yield _Queue(_name(frame), False, waiters, holders)


def _name(frame: Frame) -> str:
    return labels.function_name(frame.name)


def _judged(run: SampledRun, queue: _Queue, waits: dict[SampledProcess, Column]) -> ContendedLock | None:
    """Processes can share a lock, so their times are added."""
    waiting: Counter[Place] = Counter()
    holding: Counter[Place] = Counter()
    doing: Counter[str] = Counter()
    waited_ns = 0
    for sampled, ns in waits.items():
        waiters = queue.waiters(sampled)
        if not ns[waiters].any() and len(waits) > 1 and not queue.is_own:
            continue
        holders = queue.holders(sampled) & ~waiters
        waited_ns += int(ns[waiters].sum())
        waiting += sampled.by_line(ns * waiters)
        holding += sampled.by_line(sampled.time(_HOLDING) * holders)
        doing.update({state: int(sampled.time([state])[holders].sum()) for state in _HOLDING})
    held_ns = doing.total()
    processes = sum(sampled.process.role == "main" for sampled in waits)
    lost_ns = min(held_ns, waited_ns) / max(processes, 1)
    if not run.matters(lost_ns, _LEAST_SHARE) or held_ns > _MOST_HOLDERS * run.wall_ns * max(processes, 1):
        return None
    file, line = max(holding, key=holding.__getitem__, default=(None, None))
    saves_ns = held_ns * waited_ns / (held_ns + waited_ns) / max(processes, 1)
    return ContendedLock(
        lock=queue.lock,
        is_own=queue.is_own,
        waited_ns=waited_ns,
        state=doing.most_common(1)[0][0],
        file=file,
        line=line,
        victims=(*waiting, *holding),
        gain=run.share(saves_ns),
        time_ns=held_ns,
        saves_ns=run.at_most(saves_ns),
    )


def describe(lock: ContendedLock) -> Words:
    name = f"the lock {'' if lock.is_own else 'in '}{labels.quoted(lock.lock)}"
    where = f" in {labels.place(lock.file, lock.line)}" if lock.file else ""
    return Words(
        f"Threads wait {units.duration(lock.waited_ns)} in all for {name}. Its holder keeps it for "
        f"{units.duration(lock.time_ns)}, mostly {states.ACTIVITIES[lock.state]}{where}.",
        "Do that outside the lock, and hold it only to read or change what is shared."
        if lock.is_own
        else "Give each thread its own object, or hand that work to one thread through a queue.",
        (lock.lock,),
    )


RULE = Rule(
    id="contended_lock",
    needs=("samples",),
    detect=detect,
    describe=describe,
    checks="locks",
    explains=("hot_line", "gil", "serial_io"),
)

"""Threads that wait for locks which only they themselves can be holding.

A holder is inferred from the `with` or `acquire()` in the user's code that a thread is under.
"""

from collections.abc import Iterator

from proflens.analysis.source.locks import Lock
from proflens.analysis.time.stalls import PROOF_NS, Held, Stalls, is_housekeeping, stalls_of, still_ns
from proflens.analysis.time.threads import Thread
from proflens.findings.rule import Rule, Words
from proflens.findings.stuck.evidence import SEE_STACKS, SYMPTOMS, TOPIC, Stuck, about
from proflens.model.tables import Tables
from proflens.wording import labels, units
from proflens.wording import threads as words

_NAMED = 3


class Deadlock(Stuck, kw_only=True):
    wanted: tuple[Lock | None, ...]  # for each thread; None where it waits for something else
    held: tuple[Held, ...]


def detect(tables: Tables) -> Iterator[Deadlock]:
    stalls = stalls_of(tables)
    seen = set()
    for threads in stalls.by_process.values():
        cycle = _cycle(stalls, threads)
        places = frozenset(thread.frame for thread, _ in cycle)
        if cycle and places not in seen:  # the ranks of a job may all have the same one
            seen.add(places)
            members = [thread for thread, _ in cycle]
            yield Deadlock(
                **about(members, still_ns(members), stalls.in_job),
                wanted=tuple(next(reversed(stalls.takes(thread)), None) for thread in members),
                held=tuple(held for _, held in cycle),
            )


def _cycle(stalls: Stalls, threads: list[Thread]) -> list[tuple[Thread, Held]]:
    """Each with the lock that it keeps from the one before it."""
    blocked = {n for n, t in enumerate(threads) if t.wait == "thread" and t.blocked_ns >= PROOF_NS}
    wanted = {n: locks for n in blocked if (locks := stalls.takes(threads[n]))}
    if not wanted:
        return []
    held = [stalls.holds(thread) for thread in threads]
    holders = {n: _holders(n, locks, held, threads) for n, locks in wanted.items()}
    # Whom a join or a queue waits for is unknown, so it counts only if no other thread can run.
    is_all_blocked = all(n in blocked or is_housekeeping(t) for n, t in enumerate(threads))
    stuck = {n for n in blocked if n in wanted or (is_all_blocked and stalls.waits_for_the_job(threads[n]))}
    while freed := {n for n in stuck & wanted.keys() if not holders[n] or not holders[n].keys() <= stuck}:
        stuck -= freed
    if not stuck & wanted.keys():
        return []
    path: dict[int, None] = {}
    kept: dict[int, Held] = {}
    n = min(stuck & wanted.keys())
    while n in wanted and n not in path:
        path[n] = None
        following = min(holders[n], key=lambda other: (other == n, other))
        n, kept[following] = following, holders[n][following]
    members = list(path)[list(path).index(n) :] if n in path else [n]
    return [(threads[member], kept[member]) for member in members]


def _holders(
    waiter: int, wanted: list[Lock], held: list[list[Held]], threads: list[Thread]
) -> dict[int, Held]:
    """The threads that may hold it. One that waits for the same lock does not."""

    def lock_of(n: int) -> int | None:
        position = threads[n].position
        return position.lock if position else None

    others = [n for n in range(len(threads)) if n != waiter and lock_of(n) != lock_of(waiter)]
    by_name = {n: one for n in others for one in held[n] if any(map(one.lock.may_be, wanted))}
    own = [one for one in held[waiter] if one.lock.text == wanted[-1].text]
    if by_name or own:
        return by_name or {waiter: own[0]}
    # Locks that are passed as arguments have other names in each function.
    return {n: held[n][-1] for n in others if held[n] and held[waiter]}


def describe(found: Deadlock) -> Words:
    assert found.time_ns is not None
    phrases, quotes = [], []
    for thread, wanted, held in list(zip(found.threads, found.wanted, found.held, strict=True))[:_NAMED]:
        quotes += [held.lock.text, *([wanted.text] if wanted else [])]
        phrases.append(
            f"{words.who([thread], in_job=found.in_job)} holds {labels.quoted(held.lock.text)} from "
            f"{labels.place(held.file, held.lock.line)} and waits "
            f"{f'for {labels.quoted(wanted.text)} ' if wanted else ''}{words.place(thread)}"
        )
    more = f"; and {len(found.threads) - _NAMED:,} more" if found.threads[_NAMED:] else ""
    message = f"Deadlock, stuck for {units.duration(found.time_ns)}: {'; '.join(phrases)}{more}."
    if not found.wanted[0]:
        message += " Another thread waits for that lock."
        advice = "Release the lock before waiting for a thread that needs it."
    elif len(found.threads) == 1:
        advice = "A thread cannot take a `Lock` twice. Use an `RLock`, or release it before the inner call."
    else:
        advice = "Take the locks in the same order everywhere, or use one lock for both."
    return Words(message, f"{advice} {SEE_STACKS}", tuple(quotes))


RULE = Rule(
    id="deadlock",
    needs=("positions",),
    detect=detect,
    describe=describe,
    checks=TOPIC,
    explains_anywhere=("stuck", "stuck_ranks", *SYMPTOMS),
)

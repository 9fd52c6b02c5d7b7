"""A forked child whose only thread waits for a lock of its own process, which nobody is left to release."""

from collections.abc import Iterator

from proflens.analysis.time.stalls import PROOF_NS, Stalls, stalls_of, still_ns
from proflens.analysis.time.threads import Thread
from proflens.findings.rule import Rule, Words
from proflens.findings.stuck.evidence import SEE_STACKS, SYMPTOMS, TOPIC, Stuck, about
from proflens.model.tables import Tables
from proflens.wording import threads as words
from proflens.wording import units


def detect(tables: Tables) -> Iterator[Stuck]:
    stalls = stalls_of(tables)
    if children := [thread for thread in stalls.threads if _has_inherited_lock(stalls, thread)]:
        yield Stuck(**about(children, still_ns(children), stalls.in_job))


def _has_inherited_lock(stalls: Stalls, thread: Thread) -> bool:
    if not thread.process.forked or thread.wait != "thread" or thread.blocked_ns < PROOF_NS:
        return False
    if wanted := stalls.takes(thread):  # a library's native threads do not release Python's locks
        holds_it = any(held.lock.text == wanted[-1].text for held in stalls.holds(thread))
        return not holds_it and len(stalls.by_process[thread.process.id]) == 1
    # An event can be meant to wait for a signal's handler.
    is_event = any(frame.name == "Event.wait" for frame in thread.library_frames)
    return bool(thread.position and thread.position.is_alone) and not is_event


def describe(found: Stuck) -> Words:
    assert found.time_ns is not None
    return Words(
        f"A forked child is stuck on a lock: {words.places(found.threads, in_job=True, most=2)}, for "
        f"{units.duration(found.time_ns)}. It has no other thread to release it. A fork copies "
        "the locks that the parent's threads hold, but not those threads.",
        'Start workers with `multiprocessing.get_context("spawn")` or `"forkserver"`, or fork before any '
        f"thread starts. {SEE_STACKS}",
    )


RULE = Rule(
    id="forked_lock",
    needs=("positions",),
    detect=detect,
    describe=describe,
    checks=TOPIC,
    explains_anywhere=("stuck", "stuck_ranks", "stuck_loader", *SYMPTOMS),
)

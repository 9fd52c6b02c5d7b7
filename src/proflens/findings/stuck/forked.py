"""A forked child whose only thread waits for a lock of its own process, which nobody is left to release."""

from collections.abc import Iterator

from proflens.analysis.time.stalls import A_WHILE_NS, PROOF_NS, Stalls, stalls_of, still_ns
from proflens.analysis.time.threads import Thread
from proflens.findings.rule import Rule, Words
from proflens.findings.stuck.evidence import SEE_STACKS, SYMPTOMS, TOPIC, Stuck, about
from proflens.model.tables import Tables
from proflens.wording import threads as words
from proflens.wording import units

_IDLE = 0.9  # of the wait, during which no thread of the process can have run


def detect(tables: Tables) -> Iterator[Stuck]:
    stalls = stalls_of(tables)
    alone = [threads[0] for threads in stalls.by_process.values() if len(threads) == 1]
    if children := [thread for thread in alone if _has_inherited_lock(stalls, thread)]:
        yield Stuck(**about(children, still_ns(children), stalls.in_job))


def _has_inherited_lock(stalls: Stalls, thread: Thread) -> bool:
    if not thread.process.forked or thread.wait != "thread" or thread.collective:
        return False
    if thread.is_in("/threading.py", "/torch/autograd/", "/torch/distributed/"):
        return False  # an event or a queue, or a wait for other ranks
    if wanted := stalls.takes(thread):
        holds_it = any(held.lock.text == wanted[-1].text for held in stalls.holds(thread))
        return not holds_it and thread.blocked_ns >= PROOF_NS
    # In native code it may be waiting for a library's threads, which would be using the CPU.
    idle_ns = (thread.process.wall_ns or 0) - (thread.process.cpu_ns or 0)
    return thread.blocked_ns >= A_WHILE_NS and idle_ns >= _IDLE * thread.blocked_ns


def describe(found: Stuck) -> Words:
    assert found.time_ns is not None
    return Words(
        f"A forked child is stuck on a lock: {words.places(found.threads, in_job=True, most=2)}, for "
        f"{units.duration(found.time_ns)}. It has no other Python thread to release it. A fork copies "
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

"""No thread of the job has run for a while, and nothing outside it would wake one."""

from collections.abc import Iterator

from proflens.analysis.time.stalls import A_WHILE_NS, Stalls, is_housekeeping, stalls_of, still_ns
from proflens.analysis.time.threads import Thread
from proflens.findings.rule import Rule, Words
from proflens.findings.stuck.evidence import SEE_STACKS, SYMPTOMS, TOPIC, Stuck, about
from proflens.model.tables import Tables
from proflens.wording import threads as words
from proflens.wording import units

_REPLY_NS = 60 * 10**9  # a slow service can take nearly as long
_MISSED_STEPS = 20


class Standstill(Stuck, kw_only=True):
    steps: int = 0


def detect(tables: Tables) -> Iterator[Standstill]:
    stalls = stalls_of(tables)
    threads = [t for t in stalls.threads if t.process.role != "launcher" and not is_housekeeping(t)]
    if not any(thread.process.role == "main" and not _is_worker(thread) for thread in threads):
        return  # a worker that is seen alone may be waiting for its next task
    steps = max(tables.steps, key=lambda row: row.count, default=None)
    if all(map(stalls.waits_for_the_job, threads)):
        least_ns = A_WHILE_NS
    elif all(stalls.waits_for_the_job(thread) or _awaits_reply(thread) for thread in threads):
        least_ns = _REPLY_NS
    elif steps and steps.count and all(map(_could_hold_up_training, threads)):
        least_ns = max(2 * A_WHILE_NS, _MISSED_STEPS * steps.time_ns // steps.count)
    else:
        return
    if (time_ns := still_ns(threads)) >= least_ns:
        count = steps.count + (steps.warmup or 0) if steps else 0
        yield Standstill(**about(_by_blame(stalls, threads), time_ns, stalls.in_job), steps=count)


def _is_worker(thread: Thread) -> bool:
    """Of a parent that was not recorded."""
    is_started = any(frame.name == "BaseProcess._bootstrap" for frame in thread.frames)
    return not thread.is_main or (is_started and not thread.process.parent_pid)


def _awaits_reply(thread: Thread) -> bool:
    """With a timeout it would poll, not read."""
    return thread.wait == "read" and any(f.name == "HTTPResponse._read_status" for f in thread.library_frames)


def _could_hold_up_training(thread: Thread) -> bool:
    """A program can go on to serve, to sleep or to run another one, and native code can be busy."""
    return thread.wait in ("thread", "process", "timeout", "read", "write") and bool(thread.library_frames)


def _by_blame(stalls: Stalls, threads: list[Thread]) -> list[Thread]:
    """Whoever only waits for another thread or process to finish comes after those."""

    def is_joining(thread: Thread) -> bool:
        names = {frame.name.rpartition(".")[2] for frame in thread.library_frames}
        return bool(names & {"join", "result", "map", "starmap", "shutdown", "_shutdown", "as_completed"})

    return sorted(
        threads,
        key=lambda t: (not t.user_frame, is_joining(t), not stalls.takes(t), t.is_main == is_joining(t)),
    )


def describe(stall: Standstill) -> Words:
    assert stall.time_ns is not None
    after = f" after {units.counted(stall.steps, 'step')}" if stall.steps else ""
    message = (
        f"The {'job' if stall.in_job else 'program'} is stuck{after}: no thread has run for "
        f"{units.duration(stall.time_ns)}. Waiting: {words.places(stall.threads, in_job=stall.in_job)}."
    )
    return Words(message, f"{_advice(stall)} {SEE_STACKS}")


def _advice(stall: Standstill) -> str:
    if any(thread.wait == "write" for thread in stall.threads):
        return (
            "A pipe is full, and its reader waits for the writer to end. Read first and join afterwards: "
            "empty a queue before `join()`, and use `communicate()` in place of `wait()`."
        )
    if any(map(_awaits_reply, stall.threads)):
        return "A request has no reply, and no timeout. Give it one, and retry."
    if any(
        frame.name == "Future.result" for t in stall.threads if not t.is_main for frame in t.library_frames
    ):
        return "A task waits for another, which has no free worker. Give the inner tasks a pool of their own."
    return (
        "Find what should have ended the first of these waits: a thread or worker that has died, or a "
        "`set()`, `put()` or `release()` that was skipped. A timeout turns such a hang into an error."
    )


RULE = Rule(
    id="stuck",
    needs=("positions",),
    detect=detect,
    describe=describe,
    checks=TOPIC,
    explains_anywhere=SYMPTOMS,
)

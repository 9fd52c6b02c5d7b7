"""Threads in words: which they are, and what they are doing."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from proflens.analysis.time.threads import Thread
from proflens.model.rows import Process
from proflens.wording import labels, states, units

_NAMED = 3
_RUNS = 6
_WAITS = {
    "connection": "waiting for a connection or an event",
    "read": "waiting to read",
    "write": "waiting to write",
    "child": "waiting for a child process",
}


def numbers(values: Iterable[int]) -> str:
    """`0-3, 7`"""
    in_order = enumerate(sorted(set(values)))
    runs = [[value for _, value in run] for _, run in groupby(in_order, lambda item: item[1] - item[0])]
    texts = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return ", ".join(texts[:_RUNS]) + (", ..." if texts[_RUNS:] else "")


def ranks(values: Iterable[int]) -> str:
    distinct = set(values)
    return f"{'ranks' if len(distinct) > 1 else 'rank'} {numbers(distinct)}"


def processes(given: Iterable[Process]) -> str:
    found = list({process.id: process for process in given}.values())
    ranked = [p.rank for p in found if p.role == "main" and p.rank is not None]
    phrases = [ranks(ranked)] if ranked else []
    for role, noun in (("main", "pid"), ("worker", "worker"), ("launcher", "launcher")):
        others = [p for p in found if p.role == role and (role != "main" or p.rank is None)]
        if len(others) > _NAMED:
            phrases.append(f"{len(others):,} {'processes' if role == 'main' else noun + 's'}")
        elif others:
            phrases.append(f"{noun}{'s' * (len(others) > 1)} {', '.join(str(p.pid) for p in others)}")
        if role == "worker" and (served := [p.rank for p in others if p.rank is not None]):
            phrases[-1] += f" of {ranks(served)}"
    return "; ".join(phrases)


def names(threads: Sequence[Thread]) -> str:
    distinct = list(dict.fromkeys(thread.name for thread in threads))
    more = f" and {len(distinct) - _NAMED:,} more" if distinct[_NAMED:] else ""
    return ", ".join(distinct[:_NAMED]) + more


def who(threads: Sequence[Thread], *, in_job: bool) -> str:
    """For threads that are in one place. `in_job` says that there are other processes."""
    if all(thread.is_main for thread in threads):
        return processes(thread.process for thread in threads) if in_job else "the main thread"
    own = f"thread {threads[0].name}" if len(threads) == 1 else units.counted(len(threads), "thread")
    return f"{own} of {processes(thread.process for thread in threads)}" if in_job else own


def activity(thread: Thread) -> str:
    if thread.collective:
        return f"waiting in {thread.collective}"
    return _WAITS.get(thread.wait or "") or states.ACTIVITIES[thread.state]


def place(thread: Thread) -> str:
    """Its line, and the library's function that the line has called."""
    if not (frame := thread.frame):
        return "outside Python code"
    called = next((f.name for f in thread.library_frames if f.category == "library"), None)
    inside = thread.collective or (called if thread.user_frame else frame.name)
    where = f"at {labels.place(frame.file, frame.line)}"
    return f"in {labels.function_name(inside)} {where}" if inside else where


def places(threads: Iterable[Thread], *, in_job: bool, most: int = 4) -> str:
    """Who is where, in the order given."""
    groups: dict[tuple[bool, str], list[Thread]] = {}
    for thread in threads:
        groups.setdefault((thread.is_main, place(thread)), []).append(thread)
    phrases = [f"{who(group, in_job=in_job)} {where}" for (_, where), group in groups.items()]
    left = sum(map(len, list(groups.values())[most:]))
    return "; ".join(phrases[:most]) + (f"; and {units.counted(left, 'more thread')}" if left else "")


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]

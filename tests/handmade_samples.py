"""Sampled profiles with known figures, from a list of stacks."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from handmade import FILE, MS, SOURCE, built

from proflens.model import rows
from proflens.model.samples import NativeTime, Samples, Stacks


class Seen(NamedTuple):
    """`ms` samples of a millisecond each. A frame is a line of job.py, or the name of a library function."""

    frames: list
    ms: int
    state: str = "python"
    critical: bool = True
    native: tuple | None = None  # library and function
    thread: str = "MainThread"
    start_ms: int = 0


def _frame(frame):
    """Its entry in `Stacks.functions`, and its line."""
    if isinstance(frame, int):
        name, first = (
            ("smooth", 4) if 4 <= frame <= 8 else ("main", 11) if 11 <= frame <= 13 else ("<module>", 1)
        )
        return ("user", name, FILE, first), frame
    category = frame.partition(" ")[0] if " " in frame else "library"
    return (
        ((category, frame, "/lib/tool.py", 10), 11)
        if category == "library"
        else ((category, frame, "", 0), 0)
    )


def sampled(*seen, more=(), source=SOURCE, **process):
    functions, stacks, samples, natives = {}, {}, [], []
    lines, calls = defaultdict(Counter), defaultdict(Counter)
    for one in seen:
        ns, stack = one.ms * MS, -1
        frames = [(("thread", one.thread, "", 0), 0), *map(_frame, one.frames)]
        for function, number in frames:
            key = stack, functions.setdefault(function, len(functions)), number
            stack = stacks.setdefault(key, len(stacks))
        times = (one.start_ms * MS, one.start_ms * MS + ns)
        samples.append((*times, stack, rows.STATES.index(one.state), one.ms, ns, ns * one.critical))
        if one.native:
            library, name = one.native
            natives.append(NativeTime(process=0, stack=stack, library=library, function=name, time_ns=ns))
        own = [frame for frame in one.frames if isinstance(frame, int)]
        for number in set(own):
            lines[number]["time"] += ns
        if own:
            part = frames[-1][0][0] if frames[-1][0][0] in ("import", "compile") else "work"
            lines[own[-1]].update({"self": ns, one.state: ns, part: ns * one.critical})
        path = tuple(function for function, _ in frames)
        for depth in range(2, len(path) + 1):
            calls[path[:depth]]["time"] += ns
        calls[path].update({"self": ns, one.state: ns})

    def columns(names, found):
        return dict(zip(names.split(), np.array(found, np.int64).T, strict=True))

    wall_ms = sum(one.ms for one in seen if one.thread == "MainThread")
    return built(
        rows.Source(FILE, source),
        *(_line(number, ns, source) for number, ns in sorted(lines.items())),
        *(_call(path, ns, list(calls)) for path, ns in calls.items()),
        Stacks(
            process=0,
            functions=tuple(functions),
            **columns("parent function line call", [(*key, 0) for key in stacks]),
        ),
        Samples(process=0, **columns("start_ns end_ns stack state samples time_ns critical_ns", samples)),
        *natives,
        *more,
        **{"measures": ("samples",), "wall_ns": wall_ms * MS, "samples": wall_ms} | process,
    )


def _figures(ns):
    states = {state: ns[state] for state in rows.STATES if ns[state]}
    return {
        "process": 0,
        "samples": ns["time"] // MS,
        "time_ns": ns["time"],
        "self_ns": ns["self"],
        "states": states,
    }


def _line(number, ns, source):
    _, name, _, first = _frame(number)[0]
    parts = {f"{part}_ns": ns[part] for part in ("work", "import", "compile") if ns["self"]}
    where = {"file": FILE, "line": number, "function": name, "function_line": first}
    return rows.Line(hits=None, source=source.split("\n")[number - 1], **where, **_figures(ns), **parts)


def _call(path, ns, paths):
    category, name, file, first = path[-1]
    where = {"thread": path[0][1], "name": name, "file": file or None, "line": first or None}
    tree = {"id": paths.index(path), "parent": paths.index(path[:-1]) if len(path) > 2 else None}
    return rows.Call(kind="function", count=None, library=category != "user", **tree, **where, **_figures(ns))

"""The lines, functions and calls of a stretch, summed anew from its samples."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import structs

from proflens.analysis.stretches.events import only
from proflens.analysis.stretches.window import Window
from proflens.model.nesting import Mask, nearest, sums
from proflens.model.rows import STATES, Call, Function, Line
from proflens.model.samples import Samples, Stacks
from proflens.model.streams import ABSENT
from proflens.model.tables import Tables

_Figures = Counter[str]  # by state, and by the names of a row's fields


def snapped(own: Tables, window: Window) -> Window:
    """To the edges of its buckets."""
    if not own.samples:
        return window
    (samples,) = own.samples
    rows = window.takes(samples.start_ns, samples.end_ns)
    return (
        Window(int(samples.start_ns[rows].min()), int(samples.end_ns[rows].max())) if rows.any() else window
    )


def _inside(samples: Samples, window: Window) -> Mask:
    return (samples.start_ns >= window.start_ns) & (samples.end_ns <= window.end_ns)


def widest_bucket(own: Tables, window: Window) -> int:
    """Of those at its edges."""
    widths = (
        (s.end_ns - s.start_ns)[(s.start_ns == window.start_ns) | (s.end_ns == window.end_ns)]
        for s in own.samples
    )
    return max((int(found.max(initial=0)) for found in widths), default=0)


def ticks(own: Tables, window: Window) -> int | None:
    """A tick samples each thread once."""
    if not own.samples:
        return None
    (samples,), (stacks,) = own.samples, own.stacks
    rows, root = _inside(samples, window), nearest(stacks.parent.astype(np.int32), stacks.parent < 0)
    return int(sums(root[samples.stack[rows]], samples.samples[rows], len(root)).max(initial=0))


def rows(own: Tables, window: Window, *, with_calls: bool) -> Iterator[Any]:
    if not own.samples:
        return
    (whole,), (stacks,) = own.samples, own.stacks
    inside = _inside(whole, window)
    samples = only(
        whole, inside, start_ns=window.shifted(whole.start_ns), end_ns=window.shifted(whole.end_ns)
    )
    totals = _Totals(own, stacks)
    for stack, figures in _by_stack(samples).items():
        totals.add(stack, figures)
    yield samples
    yield from totals.lines_and_functions()
    yield from totals.calls() if with_calls else ()
    call = np.full(len(stacks.parent), ABSENT)
    for stack, id in totals.call_of_stack.items() if with_calls else ():
        call[stack] = id
    yield dataclasses.replace(stacks, call=call)


def _by_stack(samples: Samples) -> dict[int, _Figures]:
    keys, position = np.unique(samples.stack * len(STATES) + samples.state, return_inverse=True)
    columns = (
        sums(position, column, len(keys))
        for column in (samples.samples, samples.time_ns, samples.critical_ns)
    )
    found: dict[int, _Figures] = defaultdict(Counter)
    for key, count, time_ns, critical_ns in np.column_stack((keys, *columns)).tolist():
        figures = {
            STATES[key % len(STATES)]: time_ns,
            "samples": count,
            "time": time_ns,
            "critical": critical_ns,
        }
        found[key // len(STATES)].update(figures)
    return found


class _Totals:
    def __init__(self, own: Tables, stacks: Stacks) -> None:
        self._own, self._stacks = own, stacks
        self._parent, self._function, self._line = (
            c.tolist() for c in (stacks.parent, stacks.function, stacks.line)
        )
        self._known = {(line.file, line.line): line for line in own.lines}
        self._lines: dict[tuple[str, int], _Figures] = defaultdict(Counter)
        self._functions: Counter[tuple[str, str, int]] = Counter()
        # By the caller's id, or below 0 its thread's stack, and the function.
        self._ids: dict[tuple[int, int], int] = {}
        self._calls: dict[int, _Figures] = defaultdict(Counter)
        self.call_of_stack: dict[int, int] = {}

    def add(self, stack: int, figures: _Figures) -> None:
        path = [stack]
        while self._parent[path[-1]] >= 0:
            path.append(self._parent[path[-1]])
        own_time = {state: figures[state] for state in STATES if figures[state]}
        below = {"samples": figures["samples"], "time": figures["time"]}
        places: list[tuple[str, int]] = []
        part, call = "work", -1 - path.pop()
        for entry in reversed(path):
            category, _, file, _ = self._stacks.functions[self._function[entry]]
            if category == "user" and (place := (file, self._line[entry])) in self._known:
                places.append(place)
                part = "work"
            elif category in ("import", "compile"):
                part = category
            call = self.call_of_stack[entry] = self._ids.setdefault(
                (call, self._function[entry]), len(self._ids)
            )
            self._calls[call].update(below)
        if path:
            self._calls[call].update(own_time)
        lines = [self._known[place] for place in set(places)]  # recursion counts once
        for line in lines:
            self._lines[line.file, line.line].update(below)
        for key in {(line.file, line.function, line.function_line) for line in lines}:
            self._functions[key] += figures["time"]
        if places:
            self._lines[places[-1]].update(
                own_time | {part: figures["critical" if part == "work" else "time"]}
            )

    def lines_and_functions(self) -> Iterator[Line | Function]:
        for place, line in self._known.items():
            if figures := self._lines.get(place):
                where = {name: getattr(line, name) for name in ("file", "line", "function", "function_line")}
                times = _times(figures)
                parts: dict[str, Any] = {
                    f"{part}_ns": figures[part] for part in ("work", "import", "compile") if times["states"]
                }
                yield Line(process=line.process, source=line.source, hits=None, **where, **times, **parts)
        for function in self._own.functions:
            if time_ns := self._functions.pop((function.file, function.name, function.first_line), 0):
                yield structs.replace(function, calls=None, time_ns=time_ns, overhead_ns=None, memory={})

    def calls(self) -> Iterator[Call]:
        threads: dict[int, str] = {}
        for (caller, function), id in self._ids.items():
            category, name, file, line = self._stacks.functions[function]
            threads[id] = (
                threads[caller] if caller >= 0 else self._stacks.functions[self._function[-1 - caller]][1]
            )
            yield Call(
                process=self._stacks.process,
                id=id,
                parent=caller if caller >= 0 else None,
                thread=threads[id],
                kind="range" if category == "range" else "function",
                name=name,
                file=file or None,
                line=line or None,
                library=category in ("library", "compile"),
                count=None,
                **_times(self._calls[id]),
            )


def _times(figures: _Figures) -> dict[str, Any]:
    states = {state: figures[state] for state in STATES if figures[state]}
    return {
        "samples": figures["samples"],
        "time_ns": figures["time"],
        "self_ns": sum(states.values()),
        "states": states,
    }

"""The lines that have most of the work, and what takes it inside them."""

from collections.abc import Iterator

from proflens.analysis.time.hotspots import work_time
from proflens.analysis.time.libraries import Inside, LibraryFunction, by_library, libraries_of
from proflens.analysis.time.precision import FEW_SAMPLES, has_large_overhead
from proflens.analysis.time.states import dominant
from proflens.analysis.time.work import work_of
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables
from proflens.wording import labels, states, units

_HOT_SHARE = 0.1  # of the work, from which a line is a finding
_LEAST_SHARE = 0.01  # of its processes' time
_MOST = 3
_NAMED_SHARE = 0.2  # of the line, from which a function that has less than half of it is named
_MANY_HITS = 10_000
_QUICK_HIT_NS = 5_000

_ADVICE = {
    "python": "Do less in Python here: cache results, move work out of the loop, or work on whole arrays.",
    "native": "Tuning the Python will not help: call it less often, on less data, or with a cheaper method.",
    "gc": "Make fewer containers here, or call `gc.freeze()` once the long-lived data is loaded.",
    "gil": "Threads take turns to run Python: use processes, or code that releases the GIL.",
    "lock": "Look at the thread that it waits for, or hold the lock for less time.",
    "io": "Transfer less, batch the requests, or overlap them with other work.",
    "sleep": "Shorten the sleep, or wait for the event itself in place of polling.",
    "gpu": "The kernels that were queued before it take this time; the `gpu_time` measure gives their lines.",
    "descheduled": "More threads or processes are ready than there are cores: run fewer, or get more cores.",
}


class HotLine(Evidence, kw_only=True):
    row: Line
    role: Role
    share: float  # of that role's work
    inside: Inside | None


def detect(tables: Tables) -> Iterator[HotLine]:
    for role, work in work_of(tables).items():
        least = max(_HOT_SHARE * work.work_ns, _LEAST_SHARE * work.time_ns)
        for line in work.hottest()[:_MOST]:
            if (ns := work_time(line)) >= least:
                yield HotLine(
                    row=line,
                    role=role,
                    share=ns / work.work_ns,
                    inside=libraries_of(tables)[role].inside((line.file, line.line)),
                    file=line.file,
                    line=line.line,
                    gain=ns / work.run_ns,
                    alarm=False,
                    time_ns=ns,
                )


def describe(hot: HotLine) -> Words:
    line, inside = hot.row, hot.inside
    whose = "the" if hot.role == "main" else f"the {hot.role}s'"
    message = labels.joined(
        f"{labels.place(line.file, line.line)} takes {units.duration(work_time(line))}",
        f"{units.share(hot.share)} of {whose} work",
        f"in {units.counted(line.hits, 'hit')}" if line.hits else None,
        _activity(inside) if inside else None,
    )
    named = _functions(inside) if inside else []
    sentences = [f"{message}.", *(_within(inside) if inside else ()), *_caveats(line, inside)]
    quotes = tuple(labels.function_name(function.frame.name) for function, *_ in named)
    return Words(" ".join(sentences), _advice(line, inside), quotes)


def _activity(inside: Inside) -> str:
    state = dominant(inside.states)
    share = inside.states[state] / inside.time_ns
    return f"{'mostly' if share > 0.5 else f'{share:.0%} of it'} {states.ACTIVITIES[state]}"


def _functions(inside: Inside) -> list[tuple[LibraryFunction, int, str]]:
    """The innermost that has most of the time, and the one that takes most by itself; each with that time."""
    innermost = inside.innermost()
    found = [(innermost, innermost.time_ns, "")] if innermost else []
    found += [(other, other.self_ns, " itself") for other in inside.functions[:1] if other != innermost]
    return [named for named in found if named[1] >= _NAMED_SHARE * inside.time_ns]


def _within(inside: Inside) -> Iterator[str]:
    parts = []
    for (frame, *_), ns, suffix in _functions(inside):
        name = labels.quoted(labels.function_name(frame.name))
        parts.append((ns, f"{name} ({labels.place(frame.file, None)}){suffix}"))
    least = _NAMED_SHARE * inside.time_ns * inside.on_core_share
    for group in by_library(inside.native)[:1]:
        if (ns := sum(function.time_ns for function in group)) >= least:
            parts.append((ns, labels.native_name(group[0].library, [found[1:] for found in group])))
    if parts:
        shares = [f"{min(ns / inside.time_ns, 1):.0%} is in {name}" for ns, name in parts]
        yield f"Of that, {'; '.join(shares)}."


def _caveats(line: Line, inside: Inside | None) -> Iterator[str]:
    if line.hits is None and inside and inside.samples < FEW_SAMPLES:
        yield f"This rests on only {units.counted(inside.samples, 'sample')}."
    if has_large_overhead(line.self_ns, line.self_overhead_ns):
        yield f"With the tracer's estimated overhead, it took {units.duration(line.self_ns or 0)}."


def _advice(line: Line, inside: Inside | None) -> str:
    state = dominant(inside.states) if inside else None
    if line.states.get("gil", 0) > work_time(line):
        state = "gil"
    each = work_time(line) / (line.hits or 1)
    if state in (None, "python", "native") and (line.hits or 0) >= _MANY_HITS and each <= _QUICK_HIT_NS:
        return f"Each hit takes only {units.duration(each)}: run it less often, or on whole arrays."
    if state is None:
        return "`--view calls` shows what it calls; `--include PACKAGE` measures a library's lines too."
    if state == "python" and inside and 2 * sum(found.self_ns for found in inside.functions) > inside.time_ns:
        return "It is a library's Python code: call it less often, or use a function for whole arrays."
    return _ADVICE[state]


RULE = Rule(id="hot_line", needs=("lines",), detect=detect, describe=describe)

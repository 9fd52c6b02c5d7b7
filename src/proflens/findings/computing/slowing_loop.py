"""A loop whose passes get steadily slower, and what it gathers that makes them so.

Passes are counted in a `for` over a range, a sequence, a dict, `enumerate`, `zip`, `map`, or a generator that
loops over one of those. In a `while` loop, or over a file, only a block that each pass makes larger tells. If
the source shows nothing that piles up, the finding is no alarm.
"""

from collections import Counter
from collections.abc import Iterator

from proflens.analysis.source.accumulation import (
    JOINS,
    Accumulation,
    accumulation,
    copied_by,
    innermost_loop,
    only_grows,
)
from proflens.analysis.source.statements import ForLoop, statements_of
from proflens.analysis.time.loops import Passes, passes_of
from proflens.analysis.time.sampled_run import SampledProcess, SampledRun, heaviest_path, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import ON_A_CORE
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.25
# How much longer than the first each later quarter of the passes must take. A quadratic loop has 3, 5 and 7.
_STEADY_RISE = (1.15, 1.6, 2.2)
_LEAST_COPIES = 20
_BYTES_PER_SECOND = 200e6  # that a line allocates if it is busy copying


class SlowingLoop(Evidence, kw_only=True):
    time_ns: int
    loop: Place
    factor: float | None  # the last quarter of the passes against the first; None if they were not counted
    why: Accumulation | None

    def details(self) -> dict[str, object]:
        return {"loop_file": self.loop[0], "loop_line": self.loop[1], "factor": self.factor}


def detect(tables: Tables) -> Iterator[SlowingLoop]:
    run = sampled_run(tables)
    counted = (
        _from_passes(tables, run, loop, passes)
        for loop, passes in passes_of(tables).items()
        if _rises(passes.quarters_ns) and run.matters(sum(passes.quarters_ns), _LEAST_SHARE)
    )
    by_line: dict[object, SlowingLoop] = {}  # loops within each other can all slow down for one line
    for found in sorted(filter(None, (*counted, *_from_copies(tables, run))), key=lambda one: not one.alarm):
        by_line.setdefault((found.file, found.line), found)
    yield from by_line.values()


def _rises(quarters: tuple[int, ...]) -> bool:
    first, *later = quarters
    return first > 0 and all(ns >= factor * first for ns, factor in zip(later, _STEADY_RISE, strict=True))


def _from_passes(tables: Tables, run: SampledRun, loop: ForLoop, passes: Passes) -> SlowingLoop | None:
    times = {p: p.time(ON_A_CORE) * p.under(p.on_lines(loop.contains)) for p in run.processes}
    lines: Counter[Place] = run.by_line(times.__getitem__)
    if not lines:
        return None
    ((place, ns),) = lines.most_common(1)
    path = heaviest_path(times, place)
    outermost = max((n for n, above in enumerate(path) if loop.contains(above)), default=0)
    chain = [found for above in path[outermost::-1] if (found := statements_of(tables).at(above))]
    why = accumulation(loop, chain, _allocates(tables, place)) if chain and loop in chain[0].loops else None
    first, *_, last = passes.quarters_ns
    return SlowingLoop(
        loop=(loop.file, loop.line),
        factor=round(last / first, 1),
        why=why,
        alarm=why is not None,
        file=place[0],
        line=place[1],
        victims=tuple(other for other in lines if other != place),
        gain=run.share(ns),
        time_ns=run.at_most(ns),
        saves_ns=run.at_most(sum(passes.quarters_ns)) if why else None,
    )


def _from_copies(tables: Tables, run: SampledRun) -> Iterator[SlowingLoop]:
    """Where passes are not counted, a line that is busy extending a block by copying it says as much."""
    times = {sampled: _joining(sampled) for sampled in run.processes}
    resized = {row.allocations[0][:2] for row in tables.growth if row.signal == "resized" and row.allocations}
    for place, ns in run.by_line(times.__getitem__).most_common(3):
        statement = statements_of(tables).at(place) if run.matters(ns, _LEAST_SHARE) else None
        if not statement or not _allocates(tables, place) or not (target := copied_by(statement, True)):
            continue
        if place in resized or (only_grows(statement) and _copies_often(tables, place)):
            for loop in _loops_around(tables, heaviest_path(times, place))[:1]:
                yield SlowingLoop(
                    loop=loop,
                    factor=None,
                    why=Accumulation("copies", target),
                    file=place[0],
                    line=place[1],
                    gain=run.share(ns),
                    time_ns=run.at_most(ns),
                    saves_ns=run.at_most(ns),
                )


def _joining(sampled: SampledProcess) -> Column:
    """Without other functions that a line calls, such as one that reads the next part."""
    in_library = sampled.inside(lambda frame: frame.category == "library")
    in_join = sampled.inside(lambda frame: frame.name.rpartition(".")[2] in JOINS)
    return sampled.time(ON_A_CORE) * (in_join | ~in_library)


def _loops_around(tables: Tables, path: list[Place]) -> list[Place]:
    statements = ((file, statements_of(tables).at((file, line))) for file, line in path)
    return [(file, loop.lineno) for file, found in statements if found and (loop := innermost_loop(found))]


def _copies_often(tables: Tables, place: Place) -> bool:
    used = [m for line in tables.lines if (line.file, line.line) == place for m in line.memory.values()]
    return any(memory.allocated >= _LEAST_COPIES * memory.rise > 0 for memory in used)


def _allocates(tables: Tables, place: Place) -> bool:
    rows = [line for line in tables.lines if (line.file, line.line) == place]
    running_ns = sum(line.states.get(state, 0) for line in rows for state in ON_A_CORE)
    allocated = sum(memory.allocated for line in rows for memory in line.memory.values())
    return allocated >= _BYTES_PER_SECOND * running_ns / 1e9


_WHY = {
    "copies": (
        "copies all of {} to add to it",
        "Collect the parts in a list, and join them once after the loop.",
    ),
    "reads": (
        "goes through all of {}, which the loop makes longer",
        "Keep a running result or an index, such as a dict, so that a pass handles only what is new.",
    ),
    "prefix": ("goes through {} from the start", "Keep a running result, and update it with each new item."),
    "state": (
        "takes longer as {} fills up",
        "Add the items in one call, or give it an index for what each pass looks up.",
    ),
}


def describe(slow: SlowingLoop) -> Words:
    message = f"The passes of the loop at {labels.place(*slow.loop)} get slower"
    if slow.factor:
        message += f": the last take {slow.factor:,.1f} times as long as the first"
    place, cost = labels.place(slow.file, slow.line), units.part_of_work(slow.time_ns, slow.gain)
    if not slow.why:
        return Words(
            f"{message}. {place} takes {cost}.",
            "That is expected if later passes are given more to do. If not, look for what piles up.",
        )
    does, advice = _WHY[slow.why.how]
    return Words(
        f"{message}. {place} {does.format(labels.quoted(slow.why.expression))}, and takes {cost}.",
        advice,
        (slow.why.expression,),
    )


RULE = Rule(
    id="slowing_loop",
    needs=("samples",),
    detect=detect,
    describe=describe,
    checks="slowing loops",
    explains=("hot_line", "growth", "row_by_row"),
)

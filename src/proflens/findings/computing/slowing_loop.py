"""A loop whose passes get steadily slower, and what it gathers that makes them so."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from proflens.analysis.source.accumulation import Accumulation, accumulation, copied_by
from proflens.analysis.source.statements import ForLoop, statements_of
from proflens.analysis.time.loops import Passes, passes_of
from proflens.analysis.time.sampled_run import RUNNING, SampledRun, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.25
# How much longer than the first each later quarter of the passes must take. A quadratic loop has 3, 5 and 7.
_STEADY_RISE = (1.15, 1.6, 2.2)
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
    for found in sorted(filter(None, (*counted, *_from_growth(tables, run))), key=lambda one: not one.alarm):
        by_line.setdefault((found.file, found.line), found)
    yield from by_line.values()


def _rises(quarters: tuple[int, ...]) -> bool:
    first, *later = quarters
    return first > 0 and all(ns >= factor * first for ns, factor in zip(later, _STEADY_RISE, strict=True))


def _from_passes(tables: Tables, run: SampledRun, loop: ForLoop, passes: Passes) -> SlowingLoop | None:
    times = {p: p.time(RUNNING) * p.under(p.on_lines(loop.contains)) for p in run.processes}
    lines: Counter[Place] = run.by_line(times.__getitem__)
    if not lines:
        return None
    ((place, ns),) = lines.most_common(1)
    sampled = max(times, key=lambda one: one.by_line(times[one])[place])
    owned = sampled.on_lines(place.__eq__)[sampled.stacks.owner]
    path = sampled.lines(int(np.argmax(times[sampled] * owned)))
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


def _from_growth(tables: Tables, run: SampledRun) -> Iterator[SlowingLoop]:
    """The passes of a `while` loop are not counted, but a block that each one makes larger is seen."""
    resized = [row for row in tables.growth if row.signal == "resized" and row.allocations]
    lines = run.by_line(lambda sampled: sampled.time(RUNNING)) if resized else Counter()
    for growth in resized:
        place = growth.allocations[0][:2]
        statement = statements_of(tables).at(place)
        target = statement and copied_by(statement, _allocates(tables, place))
        if target and run.matters(lines[place], _LEAST_SHARE):
            yield SlowingLoop(
                loop=growth.loop,
                factor=None,
                why=Accumulation("copies", target),
                file=place[0],
                line=place[1],
                gain=run.share(lines[place]),
                time_ns=run.at_most(lines[place]),
                saves_ns=run.at_most(lines[place]),
            )


def _allocates(tables: Tables, place: Place) -> bool:
    rows = [line for line in tables.lines if (line.file, line.line) == place]
    running_ns = sum(line.states.get(state, 0) for line in rows for state in RUNNING)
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
    place, cost = labels.place(slow.file, slow.line), units.part_of_run(slow.time_ns, slow.gain)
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

"""Finds the uses of libraries that `libraries.SLOW_USES` describes. Two rules share it."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from proflens.analysis.source.statements import statements_of
from proflens.analysis.time.loops import passes_of
from proflens.analysis.time.sampled_run import SampledProcess, SampledRun, heaviest_path, sampled_run
from proflens.analysis.time.stacks import Place
from proflens.findings.libraries import SLOW_USES, WRAPPERS, SlowUse, matching
from proflens.findings.rule import Evidence, Words
from proflens.model.nesting import NONE, Index, Mask, nearest, pick, sums
from proflens.model.rows import ON_A_CORE
from proflens.model.streams import Column
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_SHARE = 0.3
_OVERHEAD_SHARE = 0.55


class SlowlyUsed(Evidence, kw_only=True):
    time_ns: int
    use: SlowUse


def detect(tables: Tables, kind: str) -> Iterator[SlowlyUsed]:
    run = sampled_run(tables)
    for use in SLOW_USES:
        if use.kind == kind and (found := _judged(tables, run, use)):
            yield found


def _judged(tables: Tables, run: SampledRun, use: SlowUse) -> SlowlyUsed | None:
    owners = {sampled: _owners(tables, sampled, use) for sampled in run.processes}
    if all((owner == NONE).all() for owner in owners.values()):
        return None
    times = {sampled: _time(tables, sampled, use) * (owner != NONE) for sampled, owner in owners.items()}
    lines = run.pooled(lambda sampled: sampled.by_line(times[sampled], owners[sampled]))
    if use.is_overhead:
        python = run.pooled(lambda sampled: sampled.by_line(sampled.time(["python", "gc"]), owners[sampled]))
        lines = Counter({place: ns for place, ns in lines.items() if python[place] >= _OVERHEAD_SHARE * ns})
    if not run.matters(ns := lines.total(), _LEAST_SHARE):
        return None
    ((place, _),) = lines.most_common(1)
    if use.least_passes and _passes(tables, heaviest_path(times, place)) < use.least_passes:
        return None
    return SlowlyUsed(
        use=use,
        file=place[0],
        line=place[1],
        victims=tuple(run.by_line(times.__getitem__)),
        gain=run.share(ns),
        time_ns=run.at_most(ns),
        saves_ns=run.at_most(ns),
    )


def _owners(tables: Tables, sampled: SampledProcess, use: SlowUse) -> Index:
    """For each stack that is part of such a use, the stack of the line that makes it; NONE for others."""
    stacks = sampled.stacks
    owner = stacks.owner
    if use.calls:
        called = stacks.where(matching(use.calls))
        if not called.any():
            return np.full_like(owner, NONE)
        is_between = stacks.where(matching(WRAPPERS)) | stacks.where(lambda frame: frame.category == "range")
        caller = pick(nearest(stacks.parent, ~is_between), stacks.parent)
        call = nearest(stacks.parent, called & (caller == owner))
        owner = np.where((call > owner) | use.with_callbacks, pick(owner, call), NONE)
    if use.through:
        on_the_way = nearest(stacks.parent, stacks.where(matching(use.through)))
        owner = np.where(on_the_way > owner, owner, NONE)
    if use.source:
        has_text = _with_text(tables, sampled, use.source)
        owner = np.where(pick(has_text, owner, False), owner, NONE)
    return owner


def _with_text(tables: Tables, sampled: SampledProcess, pattern: str) -> Mask:
    lines = (line for line in tables.lines if line.process == sampled.process.id and line.source)
    found = {(line.file, line.line) for line in lines if re.search(pattern, line.source or "")}
    return sampled.on_lines(found.__contains__)


def _time(tables: Tables, sampled: SampledProcess, use: SlowUse) -> Column:
    running = sampled.time((*ON_A_CORE, "io") if use.source else ON_A_CORE)
    if not use.native:
        return running
    own = (row for row in tables.native_times if row.process == sampled.process.id)
    rows = np.array([(r.stack, r.time_ns) for r in own if re.search(use.native, r.function or "")], np.int64)
    # Such a function leaves most of the work to others.
    stack, ns = rows.reshape(-1, 2).T
    return running * (sums(stack, ns, len(running)) >= running / 50)


def _passes(tables: Tables, path: list[Place]) -> int:
    """Of the busiest loop around any of these lines."""
    statements = map(statements_of(tables).at, path)
    loops = (loop for statement in statements if statement for loop in statement.loops)
    return max((passes_of(tables)[loop].number for loop in loops if loop in passes_of(tables)), default=0)


def describe(slow: SlowlyUsed) -> Words:
    cost = units.part_of_work(slow.time_ns, slow.gain)
    return Words(f"{labels.place(slow.file, slow.line)} {slow.use.does}. That takes {cost}.", slow.use.advice)

"""Memory that grows with every step: how fast, who allocates it, and who keeps it."""

from collections.abc import Iterator

from proflens.analysis.memory.growth import Judge, total
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.evidence import Growth
from proflens.model.tables import Tables
from proflens.wording import labels, units

_ALLOCATIONS = 2  # that the message names
_LEAST_GAIN = 0.05  # a run is often a short trial of one that will be far longer


class Growing(Evidence, kw_only=True):
    growth: Growth
    process: str  # its name, if there are others
    is_result: bool

    def details(self) -> dict[str, object]:
        growth = self.growth
        counted = not growth.bytes_per_second
        return {
            "steps": growth.steps if counted else None,
            "bytes_per_second": growth.bytes_per_second,
            "holder": growth.holder,
            "path": growth.path,
            "bound": growth.bound,
            "loop_file": growth.loop[0],
            "loop_line": growth.loop[1],
            "allocations": [
                {"file": file, "line": line, "bytes": size if counted else None}
                for file, line, size in growth.allocations
            ],
        }


def detect(tables: Tables) -> Iterator[Growing]:
    if not tables.growth:
        return
    judge = Judge(tables)
    peaks = {(peak.process, peak.device): peak.bytes for peak in tables.peaks}
    mains = sum(process.role == "main" for process in tables.processes)
    for growth in judge.growths():
        process = tables.process(growth.process)
        file, line = growth.retained or (growth.allocations[0][:2] if growth.allocations else growth.loop)
        is_result = growth.verdict == "result"
        is_alone = process.role == "main" and mains == 1
        yield Growing(
            growth=growth,
            process="" if is_alone else labels.process_name(tables, process),
            is_result=is_result,
            file=file,
            line=line,
            gain=min(
                max(total(growth) / max(peaks.get((growth.process, growth.device), 0), 1), _LEAST_GAIN), 1
            ),
            alarm=not growth.bound and not is_result,
            bytes=None if growth.bytes_per_second else growth.bytes,
            variables=(growth.variable,) if growth.variable else None,
            rank=process.rank,
            device=growth.device,
        )


def describe(growing: Growing) -> Words:
    growth = growing.growth
    return Words(
        " ".join(_sentences(growth, growing.process)),
        None if growing.is_result else _advice(growth),
        tuple(filter(None, (growth.holder, growth.path))),
    )


def _sentences(growth: Growth, process: str) -> Iterator[str]:
    what = labels.memory_name(growth.device) + (f" of {process}" if process else "")
    pace = f"{what} grew by {_pace(growth)} at {labels.place(*growth.loop)}"
    yield f"{pace}, but it is bounded at {growth.bound:,} items." if growth.bound else f"{pace}."
    places = " and ".join(str(labels.place(*place[:2])) for place in growth.allocations[:_ALLOCATIONS])
    if growth.signal == "small":
        yield f"The growth is in {'autograd nodes' if growth.graph else 'small objects'}" + (
            f", made in {places}." if places else "."
        )
    else:
        yield f"It is allocated in {places}{' and more' if growth.allocations[_ALLOCATIONS:] else ''}."
    if not growth.holder:
        stopped = f": the search stopped after {growth.searched:,} objects" if growth.searched else ""
        yield f"Its holder was not found{stopped}."
        return
    way = f", through {labels.quoted(growth.path)}" if growth.path and growth.path != growth.holder else ""
    if growth.retained:
        yield f"{labels.place(*growth.retained)} keeps it in {labels.quoted(growth.holder)}{way}."
    else:
        yield f"It is held by {labels.quoted(growth.holder)}{way}; the line that adds to that was not seen."


def _pace(growth: Growth) -> str:
    kind = "calls" if growth.loop_kind == "call" else "steps"
    if growth.bytes_per_second:
        return f"{units.size(growth.bytes_per_second)} per second, in the {kind}"
    saw_all = growth.span_ns is None or growth.steps_left == 0
    return f"{units.size(growth.bytes)} per step, {'for all' if saw_all else 'over'} {growth.steps:,} {kind}"


def _advice(growth: Growth) -> str:
    if growth.bound:
        return "Lower that bound if the full container would not fit."
    if not growth.holder:
        return "Look for hooks, callbacks, caches or open figures that this loop hands to a library."
    if growth.graph:
        return "A tensor keeps its whole autograd graph: keep `.item()` or `.detach()` of it instead."
    if growth.view:
        return "A slice keeps its whole base alive: keep a `.copy()` or `.clone()` of it instead."
    if growth.signal == "resized":
        return "Each step copies all that came before: collect the parts and join them once, or keep fewer."
    return "If not all of it is needed later, keep a summary, bound the container, or write it to disk."


RULE = Rule(id="growth", needs=("peaks",), detect=detect, describe=describe, checks="memory growth")

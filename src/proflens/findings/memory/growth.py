"""Memory that grows with every step: how fast, who allocates it, and who keeps it."""

from collections.abc import Iterator

from proflens.analysis.memory.growth import Judge, total
from proflens.analysis.memory.registries import registry_of
from proflens.analysis.memory.resident import Holder, histories_of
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
    runs_modules: bool
    maker: Holder | None  # the resident memory of its first allocating line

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
    for id, history in histories_of(tables).items():
        peaks[id, "cpu"] = max(int(history.levels.high.max()), peaks.get((id, "cpu"), 0))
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
            runs_modules=bool(tables.modules),
            maker=_maker(tables, growth),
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


def _maker(tables: Tables, growth: Growth) -> Holder | None:
    history = histories_of(tables).get(growth.process) if growth.device == "cpu" else None
    if not history or not growth.allocations:
        return None
    kinds = {"hidden": ("untracked", "shared"), "small": ("objects",)}.get(growth.signal, ("blocks",))
    own = (h for h in history.peak().holders if (h.file, h.line) == growth.allocations[0][:2])
    return next((holder for holder in own if holder.kind in kinds), None)


def describe(growing: Growing) -> Words:
    growth = growing.growth
    return Words(
        " ".join(_sentences(growth, growing.process, growing.maker)),
        None if growing.is_result else _advice(growth, runs_modules=growing.runs_modules),
        tuple(
            filter(
                None,
                (
                    growth.holder,
                    growth.path,
                    growth.driver,
                    growth.function,
                    growth.owner,
                    growing.maker.function if growing.maker else None,
                ),
            )
        ),
    )


def _sentences(growth: Growth, process: str, maker: Holder | None) -> Iterator[str]:
    what = labels.memory_name(growth.device) + (f" of {process}" if process else "")
    driver = f" of {labels.quoted(growth.driver)}" if growth.driver else ""
    pace = f"{what} grew by {_pace(growth)}{driver} at {labels.place(*growth.loop)}"
    yield f"{pace}, but it is bounded at {growth.bound:,} items." if growth.bound else f"{pace}."
    yield _origin(growth, maker)
    if not growth.holder:
        stopped = f": the search stopped after {growth.searched:,} objects" if growth.searched else ""
        yield "No Python container holds it." if growth.native else f"Its holder was not found{stopped}."
        return
    holder = labels.quoted(growth.holder)
    way = (
        f", through {labels.quoted(growth.path)}"
        if growth.path not in (None, growth.holder, f"{growth.holder}[*]")
        else ""
    )
    if growth.function:
        owner = f", in its {labels.quoted(growth.owner)}" if growth.owner else ""
        yield f"{labels.quoted(growth.function)} keeps it as {holder}{owner}."
    elif growth.retained:
        yield f"{labels.place(*growth.retained)} keeps it in {holder}{way}."
    else:
        yield f"It is held by {holder}{way}; the line that adds to that was not seen."


def _origin(growth: Growth, maker: Holder | None) -> str:
    places = " and ".join(str(labels.place(*place[:2])) for place in growth.allocations[:_ALLOCATIONS])
    places += " and more" if growth.allocations[_ALLOCATIONS:] else ""
    places += f", by {labels.quoted(maker.function)}" if maker and maker.function else ""
    if growth.signal == "hidden":
        what = "shared memory" if maker and maker.kind == "shared" else "a library's own allocator"
    elif growth.signal == "small":
        what = "autograd nodes" if growth.graph else "native code" if growth.native else "small objects"
    else:
        return f"It is allocated in {places}."
    return f"The growth is in {what}" + (f", made in {places}." if places else ".")


def _pace(growth: Growth) -> str:
    kind = "call" if growth.loop_kind == "call" else "step"
    if growth.bytes_per_second:
        return f"{units.size(growth.bytes_per_second)} per second, in the {kind}s"
    saw_all = growth.span_ns is None or growth.steps_left == 0
    return (
        f"{units.size(growth.bytes)} per {kind}, {'for all' if saw_all else 'over'} {growth.steps:,} {kind}s"
    )


def _advice(growth: Growth, *, runs_modules: bool) -> str:
    if growth.bound:
        return "Lower that bound if the full container would not fit."
    if registry := registry_of(growth):
        return registry.advice
    if growth.library and not growth.function:
        return "That is a library's own registry or cache: look for its way to close or remove entries."
    if growth.native and runs_modules:
        return "torch's backends cache a kernel for each input shape: pad the inputs to a few sizes."
    if growth.native:
        return "Look for a cache or a handle of that library's that each step fills and nothing closes."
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

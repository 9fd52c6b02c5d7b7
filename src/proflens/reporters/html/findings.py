"""Findings as cards, each with the address of its evidence."""

from collections.abc import Sequence

from proflens.analysis.time import hotspots
from proflens.analysis.time.work import work_of
from proflens.model.findings import Finding
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables
from proflens.reporters.html import modules
from proflens.views import findings
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.wording import labels

_TABS = {
    "stacks": ("killed", "stuck", "stuck_ranks", "stuck_loader", "deadlock", "forked_lock"),
    "ranks": ("straggler", "repeated_all_reduce"),
    "operators": ("gpu_idle", "gpu_bound", "tensor_loop"),
    "calls": ("hot_line", "row_by_row", "slow_call", "pickling", "list_search", "array_loop"),
}
_WORDS = {"gil": "GIL", "gpu": "GPU", "io": "I/O", "peak": "peak memory"}
_TAB_OF_KIND = {kind: tab for tab, kinds in _TABS.items() for kind in kinds}


def cards(tables: Tables, ranked: Sequence[Finding], curves: Sequence[Record]) -> list[Record]:
    sources = Sources(tables)
    return [
        {
            "role": (role := _role(tables, finding)),
            "evidence": _evidence(tables, finding, role, curves),
            "kind": finding.kind,
            "name": kind_name(finding),
            "alarm": finding.alarm,
            "ofMemory": _is_of_memory(finding),
            "message": labels.pieces(finding.message, finding.quotes),
            "advice": findings.next_step(finding),
            "place": sources.place(finding.file, finding.line),
            "source": (sources.line(finding.file, finding.line) or "").strip(),
        }
        for finding in ranked
    ]


def kind_name(finding: Finding) -> str:
    name = " ".join(_WORDS.get(word, word) for word in finding.kind.split("_"))
    return name[0].upper() + name[1:]


def _is_of_memory(finding: Finding) -> bool:
    return finding.device is not None and finding.kind not in _TAB_OF_KIND


def _role(tables: Tables, finding: Finding) -> Role:
    """Main processes and workers may both run its line. It is about those with the figure that it quotes."""

    def distance(line: Line) -> int:
        if finding.time_ns is not None:
            return abs(hotspots.work_time(line) - finding.time_ns)
        return abs(hotspots.rise(line) - finding.bytes) if finding.bytes else -hotspots.work_time(line)

    found = {
        work.role: distance(line)
        for work in work_of(tables).values()
        for line in work.lines
        if (line.file, line.line) == (finding.file, finding.line)
    }
    return min(found, key=found.__getitem__, default="main")


def _evidence(tables: Tables, finding: Finding, role: Role, curves: Sequence[Record]) -> Record | None:
    """The tab that shows why it is so, if that has data, and what to choose there."""
    if _is_of_memory(finding):
        return _curve(finding, role, curves)
    if finding.module is not None and any(module.path == finding.module for module in tables.modules):
        return {"view": "modules", "select": modules.selector_of(finding.module)}
    has_data = {
        "stacks": tables.positions,
        "ranks": any(process.rank is not None for process in tables.processes),
        "operators": tables.operators or tables.steps or tables.compiles or tables.gpu_use,
        "calls": tables.calls,
        "timeline": any(len(samples.stack) for samples in tables.samples),
    }
    tabs = (_TAB_OF_KIND[finding.kind],) if finding.kind in _TAB_OF_KIND else ("timeline", "operators")
    tab = next((tab for tab in tabs if has_data[tab]), None)
    if tab == "calls":
        return _call(tables, finding, role)
    return {"view": tab} if tab else None


def _curve(finding: Finding, role: Role, curves: Sequence[Record]) -> Record:
    """The first is the fullest, of those that fit best."""

    def misfit(number: int) -> tuple[bool, ...]:
        curve = curves[number]
        is_its_peak = curve["peak"]["bytes"] == finding.bytes
        is_its_rank = finding.rank in (None, curve["rank"])
        return curve["device"] != finding.device, not is_its_rank, not is_its_peak, curve["role"] != role

    return {"view": "memory", "curve": str(min(range(len(curves)), key=misfit, default=0))}


def _call(tables: Tables, finding: Finding, role: Role) -> Record | None:
    """The line's function, in the thread where it takes longest."""
    here = [line for line in tables.lines if (line.file, line.line) == (finding.file, finding.line)]
    starts = {(line.file, line.function_line) for line in here}
    calls = (c for c in tables.calls if (c.file, c.line) in starts and tables.process(c.process).role == role)
    call = max(calls, key=lambda call: call.time_ns or 0, default=None)
    if call is None:
        return None
    thread = labels.joined(call.thread, labels.role_name(tables, role))
    return {"view": "calls", "thread": thread, "function": Sources(tables).place(call.file, call.line)}

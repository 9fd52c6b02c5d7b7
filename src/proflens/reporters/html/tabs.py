"""What each tab of the page shows."""

import itertools
from collections.abc import Iterable

from proflens.analysis.memory.curves import devices_with_curves
from proflens.analysis.time.ranks import ranks_of
from proflens.model.findings import Finding
from proflens.model.tables import Tables
from proflens.reporters.html import flames, memory, modules, source
from proflens.reporters.html.parts import encoded
from proflens.views import find_view, findings, overview, summary
from proflens.views.memory import allocator
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.views.time import hot_functions, ranks
from proflens.views.time.lines import NO_LINES
from proflens.views.torch import activity
from proflens.views.torch.modules import leads
from proflens.wording.labels import pieces

_OPERATORS = 1000
_SHOWN_OTHERWISE = (findings.parts, hot_functions.parts)  # as cards, and as whole files


def report(tables: Tables, first_view: str) -> Record:
    opening = list(overview.opening(tables))
    lead = list(itertools.takewhile(lambda part: not (isinstance(part, Heading) and part.level > 1), opening))
    facts = [part.text for part in lead if isinstance(part, Paragraph)]
    sources = Sources(tables)
    sections = (section for section in summary.SECTIONS if section not in _SHOWN_OTHERWISE)
    return {
        "kind": "profile",
        "title": next((part.text for part in lead if isinstance(part, Heading)), "Profile"),
        "facts": " ".join(facts if tables.complete else [*facts, "This profile is incomplete."]),
        "firstView": "modules" if first_view == "summary" and leads(tables) else first_view,
        "summary": {
            "warnings": encoded(opening[len(lead) :]),
            "findings": [_finding(sources, finding) for finding in findings.ranked(tables)],
            "parts": encoded(part for section in sections for part in section(tables)),
            "notices": encoded(overview.notices(tables)),
        },
        "lines": _lines(tables),
        "memory": _memory(tables),
        "calls": {"flames": flames.flames(tables), "parts": _view(tables, "calls")},
        "modules": {
            "trees": modules.trees(tables),
            "parts": [] if tables.modules else _view(tables, "modules"),
        },
        "operators": _operators(tables),
        "ranks": _ranks(tables),
    }


def comparison(parts: Iterable[Part]) -> Record:
    return {"kind": "diff", "title": "What changed", "facts": "", "parts": encoded(parts)}


def _view(tables: Tables, name: str) -> list[Record]:
    return _body(tables, find_view(name).parts(tables))


def _body(tables: Tables, parts: Iterable[Part]) -> list[Record]:
    """Without the opening and the notices, which the page has once."""
    shared = {*overview.opening(tables), *overview.notices(tables)}
    return encoded(part for part in parts if not (isinstance(part, Heading | Paragraph) and part in shared))


def _finding(sources: Sources, finding: Finding) -> Record:
    return {
        "kind": finding.kind,
        "alarm": finding.alarm,
        "ofMemory": finding.device is not None,
        "message": pieces(finding.message, finding.quotes),
        "advice": finding.advice,
        "place": sources.place(finding.file, finding.line),
        "source": (sources.line(finding.file, finding.line) or "").strip(),
    }


def _lines(tables: Tables) -> Record:
    absence = () if tables.lines else (Heading("No lines"), Paragraph(NO_LINES))
    return {"files": source.files(tables), "parts": encoded(absence)}


def _memory(tables: Tables) -> Record:
    curves = memory.curves(tables)
    if not curves:
        return {"curves": [], "measured": bool(tables.peaks), "parts": _view(tables, "memory")}
    parts = list(allocator.parts(tables))
    if (total := len(devices_with_curves(tables))) > len(curves):
        hint = f"These are {len(curves)} of {total:,} curves; `proflens report --rank N` shows any other."
        parts.insert(0, Paragraph(hint, "faint"))
    return {"curves": curves, "measured": True, "parts": encoded(parts)}


def _ranks(tables: Tables) -> Record:
    found = ranks_of(tables)
    return {
        "bars": [
            {"rank": rank.rank, "timeNs": rank.time_ns, "workingNs": rank.working_ns}
            for rank in found
            if rank.time_ns is not None
        ],
        "parts": _body(tables, ranks.parts(tables, listed=2 * len(found))),
    }


def _operators(tables: Tables) -> Record:
    if not tables.operators:
        return {"measured": False, "parts": _view(tables, "operators")}
    sections: list[Iterable[Part]] = [
        activity.step_parts(tables),
        activity.gpu_parts(tables, _OPERATORS),
        activity.operator_parts(tables, _OPERATORS),
        activity.collective_parts(tables, _OPERATORS),
    ]
    return {"measured": True, "parts": encoded(itertools.chain(*sections))}

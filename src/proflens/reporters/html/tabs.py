"""What each tab of the page shows."""

import itertools
from collections.abc import Iterable

from proflens.analysis.memory.curves import devices_with_curves
from proflens.analysis.time.ranks import ranks_of
from proflens.model.findings import Finding
from proflens.model.rows import STATES
from proflens.model.tables import Tables
from proflens.reporters.html import flames, memory, modules, source
from proflens.reporters.html.parts import encoded
from proflens.views import details, findings, overview
from proflens.views import memory as memory_view
from proflens.views.memory import allocator, resident
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record
from proflens.views.sources import Sources
from proflens.views.time import calls, hot_functions, marks, ranks, stacks
from proflens.views.time.lines import NO_LINES
from proflens.views.torch import activity, operator_places, operators, steps
from proflens.views.torch import modules as modules_view
from proflens.wording import states
from proflens.wording.labels import pieces

_OPERATORS = 1000
_SHOWN_OTHERWISE = (findings.parts, hot_functions.parts)  # as cards, and as whole files


def report(tables: Tables, first_view: str) -> Record:
    first_view = "summary" if first_view == "details" else first_view
    facts = overview.facts(tables)
    sources = Sources(tables)
    wanted = [stacks.body] if first_view == "stacks" else details.SECTIONS  # stacks have no tab of their own
    sections = (section for section in wanted if section not in _SHOWN_OTHERWISE)
    return {
        "kind": "profile",
        "title": overview.title(tables),
        "facts": facts if tables.complete else f"{facts} This profile is incomplete.".lstrip(),
        "firstView": "modules" if first_view == "summary" and modules_view.leads(tables) else first_view,
        "states": {
            state: {"name": states.name(state), "meaning": states.ACTIVITIES[state]} for state in STATES
        },
        "summary": {
            "warnings": encoded(overview.warnings(tables)),
            "findings": [_finding(sources, finding) for finding in findings.ranked(tables)],
            "parts": encoded(
                marks.explained(tables, (part for section in sections for part in section(tables)))
            ),
            "notices": encoded(overview.notices(tables)),
        },
        "lines": _lines(tables),
        "memory": _memory(tables),
        "calls": {"flames": flames.flames(tables), "parts": encoded(calls.body(tables))},
        "modules": {
            "trees": modules.trees(tables),
            "parts": [] if tables.modules else encoded(modules_view.body(tables)),
        },
        "operators": _operators(tables),
        "ranks": _ranks(tables),
    }


def comparison(parts: Iterable[Part]) -> Record:
    return {"kind": "diff", "title": "What changed", "facts": "", "parts": encoded(parts)}


def _finding(sources: Sources, finding: Finding) -> Record:
    return {
        "kind": finding.kind,
        "alarm": finding.alarm,
        "ofMemory": finding.device is not None,
        "message": pieces(finding.message, finding.quotes),
        "advice": findings.next_step(finding),
        "place": sources.place(finding.file, finding.line),
        "source": (sources.line(finding.file, finding.line) or "").strip(),
    }


def _lines(tables: Tables) -> Record:
    absence = () if tables.lines else (Heading("No lines"), Paragraph(NO_LINES))
    return {"files": source.files(tables), "parts": encoded(absence)}


def _memory(tables: Tables) -> Record:
    curves = memory.curves(tables)
    if not curves:
        return {"curves": [], "measured": bool(tables.peaks), "parts": encoded(memory_view.body(tables))}
    parts = [*resident.job_parts(tables), *allocator.parts(tables)]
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
        "parts": encoded(ranks.body(tables, listed=2 * len(found))),
    }


def _operators(tables: Tables) -> Record:
    if not tables.operators:
        return {"measured": False, "parts": encoded(operators.body(tables))}
    sections: list[Iterable[Part]] = [
        steps.parts(tables),
        activity.gpu_parts(tables, _OPERATORS),
        activity.operator_parts(tables, _OPERATORS),
        operator_places.parts(tables),
        activity.collective_parts(tables, _OPERATORS),
    ]
    return {"measured": True, "parts": encoded(itertools.chain(*sections))}

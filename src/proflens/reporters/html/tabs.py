"""What each tab of the page shows."""

import itertools
from collections.abc import Iterable

from proflens.analysis.memory.curves import devices_with_curves
from proflens.analysis.processes import only_rank
from proflens.analysis.time.ranks import ranks_of
from proflens.findings import checked
from proflens.model.rows import ON_A_CORE, STATES
from proflens.model.tables import Tables
from proflens.reporters.html import flames, memory, modules, source, timeline
from proflens.reporters.html.findings import cards
from proflens.reporters.html.parts import encoded
from proflens.views import details, findings, overview
from proflens.views import memory as memory_view
from proflens.views.memory import allocator, failures, peaks, resident
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import Record
from proflens.views.time import calls, hot_functions, marks, ranks, stacks
from proflens.views.time.lines import NO_LINES
from proflens.views.torch import activity, operator_places, operators, steps
from proflens.views.torch import modules as modules_view
from proflens.wording import states

_OPERATORS, _CALLERS = 1000, 200
_RANKS, _FRAMES_OF_A_RANK = 8, 1000
_SHOWN_OTHERWISE = (findings.parts, hot_functions.parts)  # as cards, and as whole files


def report(tables: Tables, first_view: str) -> Record:
    first_view = "summary" if first_view == "details" else first_view
    facts = overview.facts(tables)
    ranked, curves = findings.ranked(tables), memory.curves(tables)
    sections = (section for section in details.SECTIONS if section not in _SHOWN_OTHERWISE)
    summary = [part for section in sections for part in section(tables)]
    return {
        "kind": "profile",
        "title": overview.title(tables),
        "facts": facts if tables.complete else f"{facts} This profile is incomplete.".lstrip(),
        "firstView": "modules" if first_view == "summary" and modules_view.leads(tables) else first_view,
        "states": {
            state: {
                "name": states.name(state),
                "meaning": states.ACTIVITIES[state],
                "onCore": state in ON_A_CORE,
            }
            for state in STATES
        },
        "summary": {
            "warnings": encoded(overview.warnings(tables)),
            "checked": [] if any(finding.alarm for finding in ranked) else checked(tables),
            "findings": cards(tables, ranked, curves),
            "parts": encoded(summary),
            "marks": encoded(marks.note(tables, summary)),
            "notices": encoded(overview.notices(tables)),
        },
        "timeline": timeline.timeline(tables, ranked),
        "stacks": encoded(stacks.body(tables)) if tables.positions else [],
        "lines": _lines(tables),
        "memory": _memory(tables, curves),
        "calls": {
            "flames": flames.flames(tables),
            "ranks": _flames_of_ranks(tables),
            "parts": encoded(calls.body(tables)),
        },
        "modules": {
            "trees": modules.trees(tables),
            "parts": [] if tables.modules else encoded(modules_view.body(tables)),
        },
        "operators": _operators(tables),
        "ranks": _ranks(tables),
    }


def comparison(parts: Iterable[Part]) -> Record:
    return {"kind": "diff", "title": "What changed", "facts": "", "parts": encoded(parts)}


def _lines(tables: Tables) -> Record:
    absence = () if tables.lines else (Heading("No lines"), Paragraph(NO_LINES))
    return {"files": source.files(tables), "parts": encoded(absence)}


def _memory(tables: Tables, curves: list[Record]) -> Record:
    if not curves:
        return {
            "curves": [],
            "measured": bool(tables.peaks),
            "failures": [],
            "parts": encoded(memory_view.body(tables)),
        }
    parts = [*resident.job_parts(tables), *peaks.split_parts(tables), *allocator.parts(tables)]
    if (total := len(devices_with_curves(tables))) > len(curves):
        hint = f"These are {len(curves)} of {total:,} curves; `proflens report --rank N` shows any other."
        parts.insert(0, Paragraph(hint, "faint"))
    return {
        "curves": curves,
        "measured": True,
        "failures": encoded(failures.parts(tables)),
        "parts": encoded(parts),
    }


def _flames_of_ranks(tables: Tables) -> list[Record]:
    """Of many ranks, those that work most and least."""
    found = sorted(ranks_of(tables), key=lambda rank: rank.working_ns or rank.time_ns or 0)
    chosen = {rank.rank for rank in found[: _RANKS // 2] + found[-_RANKS // 2 :] if rank.time_ns is not None}
    trees = {
        rank: flames.flames(only_rank(tables, rank), _FRAMES_OF_A_RANK) for rank in chosen if len(found) > 1
    }
    return [{"rank": rank, "flames": trees[rank]} for rank in sorted(trees) if trees[rank]]


def _ranks(tables: Tables) -> Record:
    found = ranks_of(tables)
    beside = (*steps.summary_parts(tables), *activity.collective_parts(tables, _OPERATORS)) if found else ()
    return {
        "bars": [
            {"rank": rank.rank, "timeNs": rank.time_ns, "workingNs": rank.working_ns}
            for rank in found
            if rank.time_ns is not None
        ],
        "parts": encoded([*ranks.body(tables, listed=2 * len(found)), *beside]),
    }


def _operators(tables: Tables) -> Record:
    if not tables.operators:
        return {
            "measured": bool(tables.steps or tables.compiles or tables.communication),
            "parts": encoded(operators.body(tables)),
        }
    sections: list[Iterable[Part]] = [
        steps.parts(tables),
        activity.gpu_parts(tables, _OPERATORS),
        activity.operator_parts(tables, _OPERATORS),
        operator_places.parts(tables, _CALLERS),
        activity.collective_parts(tables, _OPERATORS),
    ]
    return {"measured": True, "parts": encoded(itertools.chain(*sections))}

"""The report that a run ends with. For the default recording it is one screen; `details` has the rest."""

from collections.abc import Iterable, Iterator
from itertools import chain

from proflens.analysis.time.stacks import is_sampled
from proflens.model.tables import Tables
from proflens.views import details, findings, overview, screen
from proflens.views.details import records
from proflens.views.memory import failures, peaks, resident
from proflens.views.parts import Part
from proflens.views.time import hot_lines, marks
from proflens.views.torch import activity, modules, steps

__all__ = ["parts", "records"]

LINES = 40
_FOOTNOTES = 2  # lines; a terminal may name the columns that it had no room for
_SECTIONS = {
    "failures": failures.parts,
    "findings": findings.parts,
    "lines": hot_lines.brief_parts,
    "inside": hot_lines.inside_parts,
    "waits": hot_lines.wait_parts,
    "steps": steps.summary_parts,
    "modules": modules.summary_parts,
    "activity": activity.summary_parts,
    "RAM": resident.summary_parts,
    "peaks": peaks.peak_parts,
    "ranges": details.tree_parts,
}
# What gets room first: a section, the rows of each of its tables or its findings, and whether with sentences.
_PRIORITIES = (
    ("findings", 1, True),
    ("failures", 3, True),
    ("lines", 3, False),
    ("RAM", 0, False),
    ("peaks", 0, False),
    ("findings", 2, True),
    ("steps", 0, False),
    ("lines", 3, True),
    ("findings", 3, True),
    ("ranges", 4, False),
    ("RAM", 2, False),
    ("peaks", 2, False),
    ("steps", 6, False),
    ("inside", 4, False),
    ("RAM", 3, True),
    ("waits", 2, False),
    ("ranges", 8, False),
    ("modules", 3, False),
    ("lines", 5, True),
    ("steps", 9, True),
    ("peaks", 4, True),
    ("ranges", 16, True),
    ("inside", 8, False),
    ("activity", 3, False),
    ("RAM", 9, True),
    ("lines", 9, True),
    ("inside", 16, False),
)


def parts(tables: Tables) -> Iterator[Part]:
    """Whoever traces, measures components or imports a file has asked for the details."""
    has_components = any(call.metrics for call in tables.calls if call.kind != "native")
    if not is_sampled(tables) or has_components or modules.leads(tables):
        yield from details.parts(tables)
        return
    whole = {name: list(section(tables)) for name, section in _SECTIONS.items()}
    opening = list(overview.opening(tables))
    closing = [details.more(tables, "details"), *overview.notices(tables)]

    def offer(name: str, rows: int, notes: bool) -> Iterable[Part]:
        if name == "findings":
            return findings.parts(tables, rows)
        if name == "RAM" and rows:  # with a row for the rest, so that it still adds up
            return screen.cut(list(resident.summary_parts(tables, rows)), rows + 1, notes=notes)
        return screen.cut(whole[name], rows, notes=notes)

    offers = ((name, offer(name, rows, notes)) for name, rows, notes in _PRIORITIES)
    note = marks.note(tables, chain(*whole.values()))
    room = LINES - _FOOTNOTES - screen.height([*opening, *note, *closing])
    # Long notices make the report longer, rather than leave it without findings.
    body = screen.fitted(list(_SECTIONS), offers, max(room, LINES // 2))
    yield from chain(opening, marks.explained(tables, body), closing)

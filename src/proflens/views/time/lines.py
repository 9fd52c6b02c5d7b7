"""Every measured line, function by function."""

from collections.abc import Iterator

from proflens.analysis.merge import merged_functions
from proflens.analysis.time.hotspots import work_time
from proflens.analysis.time.work import work_of
from proflens.model.tables import Tables
from proflens.views import overview
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.records import lines as records
from proflens.views.sources import Sources
from proflens.views.time import marks
from proflens.views.time.listing import listing_parts, listings
from proflens.wording import labels

__all__ = ["NO_LINES", "parts", "records"]

NO_LINES = (
    "No lines were measured. Record them with `proflens run script.py`, or put `@profile` on a function and "
    "set PROFLENS=time. For code in an installed package, add `--include PACKAGE`."
)
_SHORTEST_FOLD = 6  # of lines that did not run: docstrings, branches not taken, nested functions


def parts(tables: Tables) -> Iterator[Part]:
    yield from overview.opening(tables)
    if not tables.lines:
        yield Heading("Lines")
        yield Paragraph(NO_LINES)
    yield from marks.explained(tables, _listings(tables))
    yield from overview.notices(tables)


def _listings(tables: Tables) -> Iterator[Part]:
    sources, functions = Sources(tables), merged_functions(tables)
    for role, work in work_of(tables).items():
        if not work.lines:
            continue
        yield Heading("Lines", labels.joined(labels.role_name(tables, role), "the hottest function first"))
        found = listings(functions.get(role, ()), work.lines)
        for listing in sorted(found, key=lambda listing: -sum(map(work_time, listing.lines))):
            ran = {line.line for line in listing.lines}
            yield from listing_parts(listing, sources, ran, _SHORTEST_FOLD)

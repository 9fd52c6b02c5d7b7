"""Every view in one page that opens offline.

`report.js`, `report.css` and `LICENSES.txt` are built from `web/`, whose `src/data.ts` describes the data.
"""

from collections.abc import Iterable
from typing import TextIO

from proflens.model.tables import Tables
from proflens.reporters.html import page, tabs
from proflens.views import VIEWS, View, find_view
from proflens.views.parts import Part


def write(tables: Tables, view: View, stream: TextIO) -> None:
    """The page opens at `view`."""
    first_view = next((name for name in VIEWS if find_view(name) is view), "summary")
    stream.write(page.whole(tabs.report(tables, first_view)))


def write_parts(parts: Iterable[Part], stream: TextIO) -> None:
    stream.write(page.whole(tabs.comparison(parts)))


def inline(tables: Tables) -> str:
    """An element for a notebook's output."""
    return page.framed(page.whole(tabs.report(tables, "summary")))

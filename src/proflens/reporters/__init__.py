"""Views rendered as terminal text, JSON, HTML, CSV and Markdown.

A format is a module here with `write(tables, view, stream)`. One that `diff` offers also has
`write_parts(parts, stream)`.

It takes `view.parts(tables)` for people or `view.records(tables)` for programs, and passes users' text
through `escaping.visible`. `cli/diff.py` names the formats of `diff`.
"""

import codecs
import importlib
import os
from types import ModuleType
from typing import TextIO, cast

from proflens.analysis.bulk import without_collections
from proflens.base.errors import ProflensError
from proflens.base.files import StrPath, replace_whole
from proflens.model.tables import Tables
from proflens.views import find_view

FORMATS = {
    "text": ".txt",
    "json": ".json",
    "html": ".html",
    "csv": ".csv",
    "markdown": ".md",
}
PROFILE = "proflens"  # the file that holds everything, rather than a report


def write_report(tables: Tables, stream: TextIO, *, view: str = "summary", format: str = "text") -> None:
    with without_collections():
        reporter(format).write(tables, find_view(view), stream)


def reporter(format: str) -> ModuleType:
    if format not in FORMATS:
        raise ProflensError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    return importlib.import_module(f"{__name__}.{format}")


def format_of(path: StrPath) -> str | None:
    """The format that the extension of `path` stands for."""
    name = os.fspath(path).lower()
    extensions = {**FORMATS, PROFILE: ".proflens"}
    return next((format for format, extension in extensions.items() if name.endswith(extension)), None)


def save_profile(tables: Tables, path: StrPath) -> None:
    """As `save_report`, but an unknown extension gets the profile itself."""
    save_report(tables, path, format=format_of(path) or PROFILE)


def save_report(tables: Tables, path: StrPath, *, view: str = "summary", format: str | None = None) -> None:
    """Without `format`, the extension decides; an unknown one gets text."""
    format = format or format_of(path) or "text"
    if format == PROFILE:
        from proflens.storage.profile_file import write_profile  # SQLite is slow to import

        write_profile(tables, path)
        return
    with replace_whole(path) as stream:
        text = codecs.getwriter("utf-8")(stream, "backslashreplace")
        write_report(tables, cast(TextIO, text), view=view, format=format)

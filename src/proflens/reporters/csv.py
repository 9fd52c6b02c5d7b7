"""A view's rows as CSV, in nanoseconds and bytes. Nested values get dotted names: `memory.cpu.peak`."""

import csv
import json
from typing import Any, TextIO

from proflens.model.tables import Tables
from proflens.reporters.escaping import encoding_of, visible
from proflens.views import View
from proflens.views.parts import Paragraph
from proflens.views.records import flat_rows

_FORMULA = ("=", "+", "-", "@")  # what a spreadsheet would run


def write(tables: Tables, view: View, stream: TextIO) -> None:
    names, rows = flat_rows(view.records(tables))
    if not rows:  # the view's paragraphs say why
        paragraphs = (part for part in view.parts(tables) if isinstance(part, Paragraph))
        names, rows = flat_rows({"notice": part.text} for part in paragraphs if part.tone != "faint")
    encoding = encoding_of(stream)
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(_cell(name, encoding) for name in names)
    writer.writerows([_cell(row.get(name), encoding) for name in names] for row in rows)


def _cell(value: Any, encoding: str) -> Any:
    if isinstance(value, bool | list):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = visible(value, encoding, keep="\n\t")
    return f"'{text}" if text.lstrip().startswith(_FORMULA) else text

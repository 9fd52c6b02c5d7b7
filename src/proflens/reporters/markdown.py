"""A view as GitHub-flavoured Markdown, for an issue or a pull request."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from proflens.model.tables import Tables
from proflens.reporters.escaping import encoding_of, visible
from proflens.views import View
from proflens.views.parts import Code, Column, Heading, Paragraph, Part, Row, Table
from proflens.wording.labels import pieces, quoted

_WIDTH = 100  # of a drawing
_DEEPEST_INDENT = 30
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](?: |$))")


def write(tables: Tables, view: View, stream: TextIO) -> None:
    write_parts(view.parts(tables), stream)


def write_parts(parts: Iterable[Part], stream: TextIO) -> None:
    encoding = encoding_of(stream)
    blocks = ("\n".join(_lines(part, encoding)) for part in parts)
    stream.write("\n\n".join(filter(None, blocks)) + "\n")


def _lines(part: Part, encoding: str) -> Iterator[str]:
    if isinstance(part, Heading):
        yield f"{'#' * (part.level + 1)} {_text(part.text, encoding)}"
        if part.detail:
            yield f"\n{_text(part.detail, encoding)}"
    elif isinstance(part, Paragraph):
        yield ("> " if part.tone == "warning" else "") + _prose(part, encoding)
    elif isinstance(part, Table):
        yield from _table(part.measured(), encoding)
    else:
        yield from (
            f"    {visible(line, encoding)}" for line in part.draw(_WIDTH, "utf" not in encoding.lower())
        )


def _table(table: Table, encoding: str) -> Iterator[str]:
    titled = any(column.title for column in table.columns)
    if titled:
        yield _row([_text(column.title, encoding) for column in table.columns])
        yield _row(["--:" if column.numeric else ":--" for column in table.columns])
    for row in table.rows:
        pairs = list(zip(table.columns, row.cells, strict=True))
        if titled:
            yield _row([_cell(column, value, row, encoding) for column, value in pairs])
        else:
            yield "    " + " ".join(visible(column.write(value), encoding) for column, value in pairs)


def _row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(column: Column, value: Any, row: Row, encoding: str) -> str:
    text = column.write(value)
    if isinstance(value, Code) and text.strip():
        indent = "&nbsp;" * (len(text) - len(text.lstrip()))
        return indent + quoted(visible(text.strip(), encoding)).replace("|", "\\|")
    if column.kind == "name" and value is not None:
        indent = "&nbsp;&nbsp;" * min(row.depth, _DEEPEST_INDENT)
        return indent + _text(text if row.depth <= _DEEPEST_INDENT else f"{row.depth}> {text}", encoding)
    if column.numeric and column.kind != "figure":
        return f"**{text}**" if text and row.tone == "strong" and column.kind == "share" else text
    return _text(text, encoding)


def _prose(part: Paragraph, encoding: str) -> str:
    return "".join(
        quoted(visible(piece, encoding)) if number % 2 else _text(piece, encoding)
        for number, piece in enumerate(pieces(part.text.lstrip(" "), part.quotes))
    )


def _text(text: str, encoding: str) -> str:
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", visible(text, encoding)))

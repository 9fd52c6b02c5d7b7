"""The tables of the profile file, from the fields of `Tables` and the docstrings of their rows."""

import re
from collections.abc import Iterator
from typing import get_args, get_type_hints

from proflens.model.streams import Stream
from proflens.model.tables import Tables
from proflens.storage.sql_tables import sql_names
from reference.json_keys import ROWS
from reference.source import docstring, in_code

_EVIDENCE = ("proflens.model.evidence", "proflens.model.causes")


def page() -> Iterator[str]:
    kinds: dict[str, type] = {name: get_args(hint)[0] for name, hint in get_type_hints(Tables).items()}
    children = [child for name, kind in kinds.items() for child in sql_names(name, kind)[1:]]
    as_json = [name for name, kind in kinds.items() if kind is str or ROWS.get(name) is kind]
    evidence = [name for name, kind in kinds.items() if kind.__module__ in _EVIDENCE and not _is_stream(kind)]
    others = {name: kind for name, kind in kinds.items() if name not in (*as_json, *evidence)}
    yield "# Tables of the profile file"
    yield (
        "For their encoding, see docs/file-format.md. "
        "Their columns are the fields in [`model/`](../../src/proflens/model)."
    )
    yield "\n".join(
        [
            f"- {in_code(as_json)}: the [JSON report's](json.md) rows of that name, for each process",
            f"- {in_code(children)}: each `device`, or component `name`, of such a row; join `USING (row)`",
            f"- {in_code(evidence)}: evidence for findings, which are worked out at each reading",
            *(_entry(name, kind) for name, kind in others.items() if not _is_stream(kind)),
        ]
    )
    yield "## Event streams"
    yield "\n".join(_entry(name, kind) for name, kind in others.items() if _is_stream(kind))


def _is_stream(kind: type) -> bool:
    return issubclass(kind, Stream)


def _entry(name: str, kind: type) -> str:
    sentence = re.split(r"(?<=\.)\s", docstring(kind.__module__, kind.__name__))[0]
    return f"- `{name}`: {' '.join(sentence.split())}"

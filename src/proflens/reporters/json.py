"""The JSON report, one row to a line so that it greps and diffs well. It is ASCII, so any stream holds it."""

import json
from typing import Any, TextIO

from proflens.model.tables import Tables
from proflens.views import View
from proflens.views.document import document


def write(tables: Tables, view: View, stream: TextIO) -> None:
    write_document(document(tables), stream)


def write_document(sections: dict[str, Any], stream: TextIO) -> None:
    encode = json.JSONEncoder(allow_nan=False).encode
    for position, (key, value) in enumerate(sections.items()):
        stream.write(f"{',' if position else '{'}\n  {encode(key)}: ")
        if isinstance(value, list) and value:
            for number, row in enumerate(value):
                stream.write(f"{',' if number else '['}\n    {encode(row)}")
            stream.write("\n  ]")
        else:
            stream.write(encode(value))
    stream.write("\n}\n")

"""Putting what Python knows into a recording's log."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Unpack

    from proflens.base.metadata import Metadata
    from proflens.base.notices import Sentence
    from proflens.recorder._native import Attachment, Session

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), *b'"\\')}
_CONSTANTS = {
    "None": "null",
    "True": "true",
    "False": "false",
    "nan": "NaN",
    "inf": "Infinity",
    "-inf": "-Infinity",
}


class MetadataWriter:
    def __init__(self, session: Session | Attachment) -> None:
        self.session = session

    def set_metadata(self, **payloads: Unpack[Metadata]) -> None:
        for key, payload in payloads.items():
            self.session.set_metadata(key, to_json(payload))

    def notice(self, sentence: Sentence, topic: str | None = None) -> None:
        """A later one on the same topic replaces it."""
        self.session.set_metadata(f"notices/{topic or sentence}", to_json(sentence))

    def add_rows(self, table: str, rows: list[dict[str, Any]]) -> None:
        """Rows of a table of the model, without their `process`. They replace those given before."""
        self.session.set_metadata(f"rows/{table}", to_json(rows))


writers: list[MetadataWriter] = []  # of the recordings that are running


def notify_all(sentence: Sentence, topic: str | None = None) -> None:
    for writer in writers:
        writer.notice(sentence, topic)


def to_json(value: object) -> str:
    """Importing `json` would hide the program's own import of it, and of `re`."""
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, list | tuple):
        return f"[{','.join(map(to_json, value))}]"
    if isinstance(value, dict):
        members = [f"{to_json(str(key))}:{to_json(item)}" for key, item in list(value.items())]
        return f"{{{','.join(members)}}}"
    text = repr(value)
    return _CONSTANTS.get(text, text)

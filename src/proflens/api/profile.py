"""The result of a recording, or of loading a file."""

import io
from typing import Any, NoReturn

from proflens import reporters
from proflens.files import StrPath
from proflens.model.tables import Tables
from proflens.views import document, overview


class Profile:
    """What was measured. Immutable; `print()` gives the terminal report."""

    __module__ = "proflens"
    __slots__ = ("_tables",)

    _tables: Tables

    def __init__(self, tables: Tables) -> None:
        object.__setattr__(self, "_tables", tables)

    def save(self, path: StrPath) -> None:
        """Writes a file that `load` opens, or the report for a `.json`, `.csv`, `.md` or `.txt` path."""
        reporters.save_report(self._tables, path, format=reporters.format_of(path) or reporters.PROFILE)

    def to_dict(self) -> dict[str, Any]:
        """The JSON report."""
        return document.document(self._tables)

    def __str__(self) -> str:
        stream = io.StringIO()
        reporters.write_report(self._tables, stream)
        return stream.getvalue().rstrip("\n")

    def __repr__(self) -> str:
        return f"<Profile: {overview.in_brief(self._tables)}>"

    def __reduce__(self) -> tuple[type["Profile"], tuple[Tables]]:
        return Profile, (self._tables,)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Profile is immutable")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError("a Profile is immutable")

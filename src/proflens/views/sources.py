"""The source text of a profile."""

import os
import re
from collections import defaultdict

from proflens.analysis.caching import once_per_profile
from proflens.model.tables import Tables
from proflens.views.parts import Code


@once_per_profile
def _files_by_name(tables: Tables) -> dict[str, set[str]]:
    found = defaultdict(set)
    for file in {line.file for line in tables.lines} | {call.file for call in tables.calls if call.file}:
        found[os.path.basename(file)].add(file)
    return found


class Sources:
    """The text of a profile's files, and the shortest names that tell the files apart."""

    def __init__(self, tables: Tables) -> None:
        self._texts = {source.file: source.text for source in tables.sources}
        self._split: dict[str, list[str]] = {}
        self._ran = {(line.file, line.line): line.source for line in tables.lines if line.source is not None}
        self._namesakes = _files_by_name(tables)

    def place(self, file: str | None, line: int | None = None) -> str | None:
        if not file:
            return None
        parts = file.split("/")
        others = self._namesakes.get(parts[-1], set()) - {file}
        kept = 2 if parts[-1] == "__init__.py" else 1
        while (
            others
            and kept < len(parts)
            and any(other.split("/")[-kept:] == parts[-kept:] for other in others)
        ):
            kept += 1
        return "/".join(parts[-kept:]) + (f":{line}" if line else "")

    def line(self, file: str | None, number: int | None) -> str | None:
        """What a measured line was when it ran; otherwise the file's last text."""
        if file is None or number is None:
            return None
        if (file, number) in self._ran:
            return self._ran[file, number].rstrip()
        if file not in self._split:
            # Not splitlines(): Python ends no line at a form feed or a Unicode separator.
            text = self._texts.get(file, "").removeprefix("\ufeff")
            self._split[file] = re.split(r"\r\n|\r|\n", text) if text else []
        lines = self._split[file]
        return lines[number - 1].rstrip() if 0 < number <= len(lines) else None

    def code(self, file: str | None, number: int | None) -> Code | None:
        return Code.alone(self.line(file, number))

"""Writes docs/notices.md from the catalogue, when run as a program."""

from itertools import groupby
from string import Formatter

from manual_pages import DOCS

from proflens.base import notices

PAGE = DOCS / "notices.md"
CATALOGUE = {name: entry for name, entry in vars(notices).items() if isinstance(entry, notices.Notice)}

_OPENING = """\
<!-- Written by `python tests/notices_page.py` from src/proflens/base/notices.py. -->
# Notices

A notice says what was dropped, repaired, estimated or not seen. Notices end every report, and are under
`notices` in the JSON. Here `...` stands for the part that varies. Where the remedy is "report it", include
the output of `proflens doctor`.
"""


def text():
    parts = [_OPENING]
    for section, entries in groupby(CATALOGUE.items(), key=lambda item: item[1].section):
        parts.append(f"## {section.title}\n")
        if section.introduction:
            parts.append(f"{section.introduction}\n")
        parts.append("| Id | Notice | Remedy |\n|---|---|---|\n" + "".join(_row(*item) for item in entries))
    return "\n".join(parts)


def _row(name, entry):
    pieces = Formatter().parse(entry.template)
    sentence = "".join(literal + ("..." if field else "") for literal, field, _, _ in pieces)
    sentence = sentence.removesuffix(".") if sentence.endswith("....") else sentence
    return f"| `{name.lower()}` | {sentence} | {entry.remedy} |\n"


if __name__ == "__main__":
    PAGE.write_text(text())

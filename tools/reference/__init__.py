"""Makes the pages of docs/reference from the code. `make docs` writes them."""

import re

from reference import api, commands, components, json_keys, notices, tables
from reference.source import ROOT

FOLDER = ROOT / "docs" / "reference"

_MARK = "<!-- Generated from the code by `make docs`. Do not edit. -->"
_WRITERS = {
    "api.md": api.page,
    "commands.md": commands.page,
    "components.md": components.page,
    "json.md": json_keys.page,
    "notices.md": notices.page,
    "tables.md": tables.page,
}
_PLACE = re.compile(r"docs/((?:\w+/)?([\w-]+)\.md(?:#([\w-]+))?)")


def pages() -> dict[str, str]:
    """The text of each, by its file's name. A writer gives the paragraphs."""
    return {
        name: _PLACE.sub(_link, "\n\n".join(filter(None, [_MARK, *write()])) + "\n")
        for name, write in _WRITERS.items()
    }


def _link(place: re.Match[str]) -> str:
    """Code names a part of the manual by its path, such as docs/measures.md#states."""
    path, page, section = place.groups()
    return f"[{(section or page).replace('-', ' ')}](../{path})"

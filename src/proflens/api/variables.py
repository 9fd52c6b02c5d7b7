"""The variables of switches. They come from outside the program, so a bad one must not end it."""

import os
import sys

from proflens.base import measures, notices
from proflens.base.errors import ProflensError

_OFF = ("", "0", "off")
_warned: set[str] = set()


def measures_in(variable: str) -> frozenset[str]:
    value = os.environ.get(variable, "")
    try:
        return frozenset() if value.strip().lower() in _OFF else measures.parse([value], variable)
    except ProflensError as error:
        warn_of_variable(error, f"{variable} is ignored")
        return frozenset()


def warn_of_variable(error: ProflensError, consequence: str) -> None:
    """Once. A warning could have been made an error."""
    line = f"proflens: {notices.SWITCH_IGNORED(error=error, consequence=consequence)}"
    if line not in _warned and sys.stderr:
        _warned.add(line)
        print(line, file=sys.stderr)

"""The remedy for each notice, from their catalogue."""

import re
from collections.abc import Iterator
from itertools import groupby
from string import Formatter

from proflens.base import notices

CATALOGUE = {name: entry for name, entry in vars(notices).items() if isinstance(entry, notices.Notice)}

_OPENING = """\
Notices end a report, and say what was dropped, estimated or not seen. Each is listed by its first words,
with `…` for what varies. To report one, include the output of `proflens doctor`."""
_END_OF_CLAUSE = re.compile(r"[.:;] |, (?=so |and |but |because )")
_LEAST_WORDS = 4


def page() -> Iterator[str]:
    yield from ("# Notices", _OPENING)
    for section, entries in groupby(CATALOGUE.values(), key=lambda entry: entry.section):
        by_remedy: dict[str, list[str]] = {}
        for entry in entries:
            by_remedy.setdefault(entry.remedy, []).append(f'"{_first_words(entry)}"')
        yield from (f"## {section.title}", section.introduction)
        yield "\n".join(
            f"- {', '.join(dict.fromkeys(starts))}: {remedy.replace('](', '](../')}"
            for remedy, starts in by_remedy.items()
        )


def _first_words(entry: notices.Notice) -> str:
    """As few clauses as tell it from every notice that has another remedy."""
    sentence = _sentence(entry)
    others = [_sentence(other) for other in CATALOGUE.values() if other.remedy != entry.remedy]
    goes_on = entry.remedy.startswith(("Or ", "Then "))  # from the notice's own advice
    for end in () if goes_on else _END_OF_CLAUSE.finditer(sentence):
        start = sentence[: end.start()]
        if len(re.findall(r"\w+", start)) >= _LEAST_WORDS and not any(o.startswith(start) for o in others):
            return start
    return sentence


def _sentence(entry: notices.Notice) -> str:
    pieces = Formatter().parse(entry.template.removesuffix("."))
    return "".join(literal + ("…" if field else "") for literal, field, _, _ in pieces)

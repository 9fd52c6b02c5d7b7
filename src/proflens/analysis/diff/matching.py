"""Pairs the lines of two versions of a program by their content, so that moved code is no change."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from proflens.model.rows import Line

_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|#.*|\w+|\S""")
_ALIKE = 0.6
_MOST_COMPARISONS = 2500  # in one function; past that it was rewritten, not edited


class _Text(NamedTuple):
    file: str
    function: str
    code: tuple[str, ...]
    neighbours: tuple[tuple[str, ...], ...]


# From the surest evidence to the weakest. A checkout may lie in another folder, and a file may be renamed.
_KEYS: tuple[Callable[[_Text], Hashable], ...] = (
    lambda text: text,
    lambda text: (text.file, text.function, text.code),
    lambda text: (text.file.split("/")[-2:][0], os.path.basename(text.file), text[1:]),
    lambda text: (os.path.basename(text.file), text[1:]),
    lambda text: (os.path.basename(text.file), text.function, text.code),
    lambda text: text[1:],
    lambda text: (text.function, text.code),
    lambda text: text.code,
)


def match_lines(before: Sequence[Line], after: Sequence[Line]) -> dict[int, int]:
    """Indices of `after` to those of `before`. Both are in source order."""
    old, new = _texts(before), _texts(after)
    pairs: dict[int, int] = {}
    for key in _KEYS:
        taken, waiting = set(pairs.values()), defaultdict(list)
        for index in reversed(range(len(old))):
            if index not in taken:
                waiting[key(old[index])].append(index)
        for index, text in enumerate(new):
            if index not in pairs and (found := waiting.get(key(text))):
                pairs[index] = found.pop()
    return pairs | dict(_edited(old, new, pairs))


def _texts(lines: Sequence[Line]) -> list[_Text]:
    codes = [
        tuple(token for token in _TOKEN.findall(line.source or str(line.line)) if token[0] != "#")
        for line in lines
    ]
    return [
        _Text(line.file, line.function, codes[n], (*codes[max(n - 1, 0) : n], *codes[n + 1 : n + 2]))
        for n, line in enumerate(lines)
    ]


def _edited(old: list[_Text], new: list[_Text], pairs: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Leftover lines of one function that look alike, or that stand alone in the same gap."""
    votes = Counter((new[n][:2], old[o][:2]) for n, o in pairs.items())
    former = dict(pair for pair, _ in reversed(votes.most_common()))
    files = {now[0]: then[0] for now, then in former.items()}
    if len({text.file for text in old}) == len({text.file for text in new}) == 1:
        files[new[0].file] = old[0].file
    taken = set(pairs.values())
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for o in set(range(len(old))) - taken:
        groups[old[o][:2]][0].append(o)
    for n in set(range(len(new))) - pairs.keys():
        file, function = new[n][:2]
        groups[former.get((file, function), (files.get(file, file), function))][1].append(n)

    def likeness(n: int, o: int) -> float:
        follows = pairs.get(n - 1) == o - 1 or n == o == 0
        precedes = pairs.get(n + 1) == o + 1 or (n + 1, o + 1) == (len(new), len(old))
        return SequenceMatcher(None, old[o].code, new[n].code).ratio() + (follows + precedes) * _ALIKE / 2

    for olds, news in groups.values():
        if len(olds) * len(news) <= _MOST_COMPARISONS:
            for score, n, o in sorted(((likeness(n, o), n, o) for n in news for o in olds), reverse=True):
                if score >= _ALIKE and n in news and o in olds:
                    news.remove(n)
                    olds.remove(o)
                    yield n, o

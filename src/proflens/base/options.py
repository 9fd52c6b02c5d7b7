"""The forms in which an option takes several values."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Iterator
    from typing import Any


def as_list(given: object) -> list[Any]:
    """One item may stand for a list of it."""
    if given is None:
        return []
    is_collection = isinstance(given, list | tuple | set | frozenset) or hasattr(type(given), "__next__")
    return list(given) if is_collection else [given]  # type: ignore[call-overload]


def names_in(given: Iterable[object], known: Collection[str]) -> Iterator[tuple[str | None, object]]:
    """Each known name or None, with what was written. An item may be a comma list, in any letter case."""
    for item in given:
        if not isinstance(item, str):
            yield None, item
            continue
        for word in item.split(","):
            if name := word.strip().lower():
                yield name if name in known else None, word

"""Operators by the line or module that calls them, and by their shapes, over all processes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec import structs

from proflens.analysis.caching import once_per_profile
from proflens.model.activity import OperatorPlace, OperatorShapes
from proflens.model.figures import total
from proflens.model.tables import Tables

_Key = TypeVar("_Key", bound=Hashable)
_Row = TypeVar("_Row", OperatorPlace, OperatorShapes)


@dataclass
class Caller:
    """The operators of one line or module. Times are self times, so they add up."""

    forward_ns: int = 0
    backward_ns: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    times: Counter[str] = field(default_factory=Counter)

    @property
    def time_ns(self) -> int:
        return self.forward_ns + self.backward_ns


@once_per_profile
def merged_places(tables: Tables) -> list[OperatorPlace]:
    return _merged(tables.operator_places, lambda r: (r.name, r.file, r.line, r.model, r.module, r.backward))


@once_per_profile
def merged_shapes(tables: Tables) -> list[OperatorShapes]:
    return _merged(tables.operator_shapes, lambda row: (row.name, row.input_shapes, row.input_dtypes))


def _merged(rows: tuple[_Row, ...], key: Callable[[_Row], Hashable]) -> list[_Row]:
    """The highest self time first."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    figures = [name for name in ("count", "time_ns", "self_ns", "bytes") if rows and hasattr(rows[0], name)]
    merged = [
        structs.replace(alike[0], **{name: total(getattr(row, name) for row in alike) for name in figures})
        for alike in groups.values()
    ]
    return sorted(merged, key=lambda row: (-row.self_ns, row.name))


def by_line(tables: Tables) -> dict[tuple[str, int], Caller]:
    return _callers(tables, lambda row: (row.file, row.line) if row.file and row.line else None)


def by_module(tables: Tables) -> dict[tuple[str, str], Caller]:
    """By model and path."""
    return _callers(tables, lambda row: (row.model, row.module or "") if row.model else None)


def _callers(tables: Tables, key: Callable[[OperatorPlace], _Key | None]) -> dict[_Key, Caller]:
    """The longest first."""
    found: dict[_Key, Caller] = defaultdict(Caller)
    for row in merged_places(tables):
        if (place := key(row)) is not None:
            caller = found[place]
            caller.forward_ns += row.self_ns * (not row.backward)
            caller.backward_ns += row.self_ns * row.backward
            caller.counts[row.name] += row.count
            caller.times[row.name] += row.self_ns
    return dict(sorted(found.items(), key=lambda item: -item[1].time_ns))

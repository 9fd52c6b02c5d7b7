"""The one way in which logs, files and imported traces become tables."""

import dataclasses
from collections.abc import Iterable
from typing import Any, get_args, get_type_hints

from msgspec import structs

from proflens.model.rows import Process, Row, Source
from proflens.model.streams import Stream
from proflens.model.tables import Tables

TABLE_TYPES: dict[str, type] = {name: get_args(hint)[0] for name, hint in get_type_hints(Tables).items()}
_TABLE_OF = {kind: name for name, kind in TABLE_TYPES.items()}


class Builder:
    def __init__(self) -> None:
        self._rows: dict[str, list[Any]] = {name: [] for name in TABLE_TYPES}

    def add_process(self, **fields: Any) -> int:
        """Adds a process and returns the id that its rows must carry."""
        processes = self._rows["processes"]
        processes.append(Process(id=len(processes), **fields))
        return len(processes) - 1

    def add(self, row: Row | Stream) -> None:
        self._rows[_TABLE_OF[type(row)]].append(row)

    def extend(self, rows: Iterable[Row | Stream]) -> None:
        for row in rows:
            self._rows[_TABLE_OF[type(row)]].append(row)

    def notice(self, sentence: str) -> None:
        self._rows["notices"].append(sentence)

    def include(self, tables: Tables) -> None:
        """Adds a whole profile, whose processes get new ids."""
        new_id = {p.id: len(self._rows["processes"]) + n for n, p in enumerate(tables.processes)}
        for name, kind in TABLE_TYPES.items():
            self._rows[name].extend(_renumbered(getattr(tables, name), kind, new_id))

    def build(self) -> Tables:
        rows = dict(self._rows)
        rows["notices"] = list(dict.fromkeys(rows["notices"]))
        sources: dict[str, Source] = {}
        for source in rows["sources"]:
            sources[source.file] = _joined(sources.get(source.file, source), source)
        rows["sources"] = list(sources.values())
        return Tables(**{name: tuple(found) for name, found in rows.items()})


def _joined(earlier: Source, later: Source) -> Source:
    """Two profiles may have kept different parts of one text. Of two texts, the later holds."""
    if not later.omitted or earlier.text == later.text:
        return later
    old, new = earlier.text.split("\n"), later.text.split("\n")
    lacks_old, lacks_new = dict(earlier.omitted), dict(later.omitted)
    if len(old) != len(new):
        return later
    lines = []
    for number, (one, other) in enumerate(zip(old, new, strict=True), 1):
        if number in lacks_old and number in lacks_new:
            agrees, line = lacks_old[number] == lacks_new[number], one or other
        else:
            agrees = one == other or number in lacks_old or number in lacks_new
            line = one if number in lacks_new else other
        if not agrees:
            return later
        lines.append(line)
    return Source(later.file, "\n".join(lines), tuple(row for row in later.omitted if row[0] in lacks_old))


def _renumbered(rows: Iterable[Any], kind: type, new_id: dict[int, int]) -> Iterable[Any]:
    if kind in (str, Source):
        return rows
    if kind is Process:
        return [structs.replace(row, id=new_id[row.id]) for row in rows]
    replace = dataclasses.replace if issubclass(kind, Stream) else structs.replace
    return [replace(row, process=new_id[row.process]) for row in rows]

"""Requests for memory that failed, and what held it then."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.model.activity import OutOfMemory
from proflens.model.tables import Tables
from proflens.views.columns import fraction
from proflens.views.parts import Column, Heading, Paragraph, Part, Row, Table
from proflens.views.records import Record, origins, record
from proflens.views.sources import Sources
from proflens.wording import labels, units

_PLACES = 5
_FAILURES = 3


def records(tables: Tables) -> list[Record]:
    """A row for each refused request, with the allocator's totals at that moment."""
    origin_of = origins(tables)
    return [
        origin_of[row.process] | record(row) | {"blocks": [record(block) for block in row.blocks]}
        for row in tables.out_of_memory
    ]


def parts(tables: Tables) -> Iterator[Part]:
    if tables.out_of_memory:
        yield Heading("Out of memory", units.counted(len(tables.out_of_memory), "failed request"))
    for failure in tables.out_of_memory[-_FAILURES:]:
        who = labels.joined(
            labels.process_name(tables, tables.process(failure.process)),
            failure.operator,
            labels.place(failure.file, failure.line),
        )
        levels = {"allocated": failure.live, "reserved": failure.reserved, "free": failure.free}
        state = labels.joined(*(f"{units.size(n)} {name}" for name, n in levels.items() if n is not None))
        sentence = f"A request for {units.size(failure.requested)} on {failure.device} failed"
        sentence += (f" ({who})" if who else "") + (f", with {state}." if state else ".")
        if (unused := (failure.reserved or 0) - (failure.live or 0)) >= failure.requested > 0:
            sentence += f" The allocator held {units.size(unused)} unused, but no piece of it could serve."
        yield Paragraph(sentence, "warning", quotes=())
    if tables.out_of_memory:
        yield from _alive_parts(tables, tables.out_of_memory[-1])


def _alive_parts(tables: Tables, failure: OutOfMemory) -> Iterator[Part]:
    by_place = defaultdict(list)
    for block in failure.blocks:
        by_place[block.file, block.line].append(block.bytes)
    sources, whole = Sources(tables), failure.live or 0
    rows: list[Row] = []
    for place, sizes in sorted(by_place.items(), key=lambda item: -sum(item[1]))[:_PLACES]:
        if rows and sum(sizes) < whole / 100:
            break
        cells = [sum(sizes), fraction(sum(sizes), whole), len(sizes), sources.place(*place)]
        rows.append(Row([*cells, sources.code(*place)]))
    if rows:
        columns = [Column("Alive", "size"), Column("Share", "share"), Column("Blocks", "count")]
        columns += [Column("Allocated in", "place"), Column("Source", "code", clip=True)]
        yield Table(columns, rows).measured()

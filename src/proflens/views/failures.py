"""What held memory when a request failed."""

from collections import defaultdict
from collections.abc import Iterator

from proflens.model.activity import OutOfMemory
from proflens.model.tables import Tables
from proflens.views import labels
from proflens.views.columns import fraction
from proflens.views.parts import Code, Column, Part, Row, Table

_PLACES = 5


def alive_parts(tables: Tables, failure: OutOfMemory) -> Iterator[Part]:
    by_place = defaultdict(list)
    for block in failure.blocks:
        by_place[block.file, block.line].append(block.bytes)
    sources, whole = labels.Sources(tables), failure.live or 0
    rows: list[Row] = []
    for place, sizes in sorted(by_place.items(), key=lambda item: -sum(item[1]))[:_PLACES]:
        if rows and sum(sizes) < whole / 100:
            break
        text = sources.line(*place)
        cells = [sum(sizes), fraction(sum(sizes), whole), len(sizes), sources.place(*place)]
        rows.append(Row([*cells, Code([text.strip()], 0) if text else None]))
    if rows:
        columns = [Column("Alive", "size"), Column("Share", "share"), Column("Blocks", "count")]
        columns += [Column("Allocated in", "place"), Column("Source", "code", clip=True)]
        yield Table(columns, rows).measured()

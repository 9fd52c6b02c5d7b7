"""Whether float64 crept into float32 work at a peak."""

from typing import NamedTuple

from proflens.analysis.memory.peaks import blocks_at
from proflens.model.rows import Peak
from proflens.model.tables import Tables

_TEMPORARY = "temporary"
_LARGE, _WIDENED_SHARE = 0.01, 0.1  # of the peak


class Widening(NamedTuple):
    bytes: int
    expression: str | None  # of the largest temporary
    source: str | None  # a float64 variable


def widening_at(tables: Tables, peak: Peak) -> Widening | None:
    """Large float64 temporaries, when a float32 block of as many elements is alive beside them."""
    blocks = [block for block in blocks_at(tables, peak) if block.bytes >= _LARGE * peak.bytes]
    narrow = {2 * block.bytes for block in blocks if block.dtype == "float32"}
    wide = [b for b in blocks if b.name == _TEMPORARY and b.dtype == "float64" and b.bytes in narrow]
    if not wide or (size := sum(block.bytes for block in wide)) < _WIDENED_SHARE * peak.bytes:
        return None
    sources = (b.name for b in blocks if b.dtype == "float64" and b.name and b.name != _TEMPORARY)
    return Widening(size, wide[0].expression, next(sources, None))

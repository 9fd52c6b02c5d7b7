"""A library for whole tables or arrays that is used on one row at a time."""

from functools import partial

from proflens.findings.computing.slow_uses import describe, detect
from proflens.findings.rule import Rule

RULE = Rule(
    id="row_by_row",
    needs=("samples",),
    detect=partial(detect, kind="row_by_row"),
    describe=describe,
    checks="row-by-row work",
    explains=("hot_line", "array_loop", "row_by_row"),
)

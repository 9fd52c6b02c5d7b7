"""A library that is called in a way that is known to be slow."""

from functools import partial

from proflens.findings.computing.slow_uses import describe, detect
from proflens.findings.rule import Rule

RULE = Rule(
    id="slow_call",
    needs=("samples",),
    detect=partial(detect, kind="slow_call"),
    describe=describe,
    checks="known slow calls",
    explains=("hot_line", "serial_io", "row_by_row"),
)

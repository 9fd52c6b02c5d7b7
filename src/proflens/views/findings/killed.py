"""Processes that did not finish."""

import math
from collections.abc import Iterator

from proflens.model.findings import Finding
from proflens.model.tables import Tables
from proflens.views import labels


def find(tables: Tables) -> Iterator[Finding]:
    for process in tables.processes:
        if not process.complete and process.origin == "recording":
            yield Finding(
                kind="killed",
                message=labels.unfinished(tables, process),
                file=process.last_file,
                line=process.last_line,
                gain=math.inf,
                rank=process.rank,
            )

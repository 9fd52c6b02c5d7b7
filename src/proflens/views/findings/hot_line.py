"""The lines that take most of the time."""

from collections.abc import Iterator

from proflens.analysis import hotspots
from proflens.analysis.merge import merged_lines
from proflens.model.findings import Finding
from proflens.model.tables import Tables
from proflens.views import labels, units

_HOT_SHARE = 0.05  # of the run, from which a line is a finding
_MOST = 3


def find(tables: Tables) -> Iterator[Finding]:
    for role, rows in merged_lines(tables).items():
        whole = hotspots.whole_time(tables, role, rows)
        for line in hotspots.hottest(row for row in rows if not hotspots.is_import(row))[:_MOST]:
            ns = hotspots.self_time(line)
            if ns >= _HOT_SHARE * whole:
                of = "the run" if role == "main" else f"the {role}s' time"
                yield Finding(
                    kind="hot_line",
                    message=f"{labels.place(line.file, line.line)} takes {units.share(ns / whole)} of {of}.",
                    file=line.file,
                    line=line.line,
                    gain=ns / whole,
                    alarm=False,
                    time_ns=ns,
                )

"""The lines that take most of the time. Imports, and waits for workers or other ranks, are not their work."""

from collections import Counter
from collections.abc import Iterator

from proflens.analysis.merge import merged_lines
from proflens.analysis.time import hotspots
from proflens.analysis.time.causes import borrowed_time
from proflens.analysis.time.ranks import line_times
from proflens.model.findings import Finding
from proflens.model.rows import Line
from proflens.model.tables import Tables
from proflens.wording import labels, units

_HOT_SHARE = 0.1  # of the work, from which a line is a finding
_MOST = 3
_MANY_HITS = 10_000
_QUICK_HIT_NS = 5_000


def find(tables: Tables) -> Iterator[Finding]:
    not_work: Counter[tuple[str, str, int]] = Counter()
    for (process, file, number), ns in borrowed_time(tables).items():
        not_work[tables.process(process).role, file, number] += ns
    for place, by_rank in line_times(tables)[1].items():
        not_work["main", *place] += sum(by_rank.values())
    for role, rows in merged_lines(tables).items():
        whole = hotspots.whole_time(tables, role, rows)
        work = [
            (max(hotspots.self_time(line) - not_work[role, line.file, line.line], 0), line)
            for line in rows
            if line.hits != 0 and not hotspots.is_import(line)
        ]
        least = max(_HOT_SHARE * sum(ns for ns, _ in work), 0.01 * whole, 1)
        of = "the run" if role == "main" else f"the {role}s' time"
        for ns, line in sorted(work, key=lambda pair: -pair[0])[:_MOST]:
            if ns >= least:
                yield Finding(
                    kind="hot_line",
                    message=f"{labels.place(line.file, line.line)} takes {units.duration(ns)}, "
                    f"{units.share(ns / whole)} of {of}.",
                    advice=_advice(line, ns),
                    file=line.file,
                    line=line.line,
                    gain=ns / whole,
                    alarm=False,
                    time_ns=ns,
                )


def _advice(line: Line, ns: int) -> str:
    if line.hits and line.hits >= _MANY_HITS and ns / line.hits <= _QUICK_HIT_NS:
        return f"Each hit takes only {units.duration(ns / line.hits)}: run it less often, or on whole arrays."
    return "`--view calls` shows what it calls; `--include PACKAGE` measures a library's lines too."

"""The functions that matter most, listed in a bounded number of rows."""

from collections.abc import Iterator, Sequence

from proflens.analysis.memory.peaks import highest_peaks, rise_at
from proflens.analysis.merge import merged_functions
from proflens.analysis.time import hotspots
from proflens.analysis.time.stacks import is_sampled
from proflens.analysis.time.work import busy_roles
from proflens.model.rows import Line, Role
from proflens.model.tables import Tables
from proflens.views.columns import MemoryColumns, fraction
from proflens.views.parts import Column, Heading, Paragraph, Part, Row, Table
from proflens.views.sources import Sources
from proflens.views.time import marks
from proflens.views.time.listing import Listing, line_time, listing_parts, listings
from proflens.wording import labels

_COLD_SHARE = 0.01
_IDLE_SHARE = 0.001
_COLD_BYTES = 64 * 1024
_SMALL_PROFILE = 60  # measured lines; up to here every function is listed
_SHORT_FUNCTION = 12  # lines; in a small profile it is listed whole
_LISTING_ROWS = 50
_WARM_LINES = 8  # of one function, in a large profile
_OTHER_FUNCTIONS = 6


def parts(tables: Tables) -> Iterator[Part]:
    sources, functions = Sources(tables), merged_functions(tables)
    roles = {work.role: work.lines for work in busy_roles(tables) if work.lines}
    for role, lines in roles.items():
        if name := labels.role_name(tables, role):
            yield Heading("Functions", name)
        found = listings(functions.get(role, ()), lines)
        yield from _Selection(tables, role, lines).parts(found, sources, _LISTING_ROWS // len(roles))
    if tables.lines and any(line.memory for line in tables.lines):
        yield Paragraph(
            "Rise: the most that memory went up during one run of the line. "
            "Net: what all its runs took, less what they freed.",
            "faint",
        )


class _Selection:
    """Which functions of a role get a listing, and which of their lines."""

    def __init__(self, tables: Tables, role: Role, lines: Sequence[Line]) -> None:
        self._small = len(lines) <= _SMALL_PROFILE
        self._sampled = is_sampled(tables)
        self._whole_script = any(line.function == "<module>" for line in tables.lines)
        work = [line for line in lines if not hotspots.is_import(line)]
        self._work_ns = sum(map(hotspots.work_time, lines))
        self._top_rise = max(map(hotspots.rise, work), default=0)
        processes = {process.id for process in tables.processes if process.role == role}
        peaks = highest_peaks(peak for peak in tables.peaks if peak.process in processes)
        self._peak_lines = {
            (peak.file, peak.line)
            for peak in peaks.values()
            if (rise_at(tables, peak) or 0) >= _COLD_SHARE * peak.bytes
        }

    def parts(self, found: Sequence[Listing], sources: Sources, rows: int) -> Iterator[Part]:
        ranked = sorted(found, key=self._weight, reverse=True)
        others = []
        for position, listing in enumerate(ranked):
            weight = self._weight(listing)
            # Whoever measures a few functions wants to see each; a module body is mostly definitions.
            asked_for = self._small and not listing.function.name.endswith(">") and not self._is_idle(listing)
            if position and not asked_for and (rows <= 0 or weight < 2 * _COLD_SHARE):
                others.append(listing)
                continue
            shown = self._warm_lines(listing)
            length = listing.function.last_line - listing.function.first_line
            fold = length + 2 if asked_for and length < _SHORT_FUNCTION else 3 if self._small else 2
            parts = list(listing_parts(listing, sources, shown, fold, brief=True))
            rows -= sum(len(part.rows) + 3 for part in parts if isinstance(part, Table))
            yield from parts
        if not self._small and others:
            yield from self._other_functions(others, sources)

    def _is_idle(self, listing: Listing) -> bool:
        """Where a whole script is measured, nobody chose its class bodies and one-line getters."""
        if self._sampled:
            return True
        if not self._whole_script or any(hotspots.rise(line) >= _COLD_BYTES for line in listing.lines):
            return False
        parked = sum(hotspots.self_time(line) - hotspots.work_time(line) for line in listing.lines)
        return (listing.time_ns or 0) - parked < _IDLE_SHARE * self._work_ns

    def _weight(self, listing: Listing) -> float:
        work = [line for line in listing.lines if not hotspots.is_import(line)]
        has_peak = any((line.file, line.line) in self._peak_lines for line in work)
        if self._work_ns:
            return sum(map(hotspots.work_time, listing.lines)) / self._work_ns + has_peak / 4
        return max(map(hotspots.rise, work), default=0) / (self._top_rise or 1) + has_peak

    def _warm_lines(self, listing: Listing) -> set[int]:
        whole, wait_ns = listing.lines_ns, sum(map(hotspots.wait_time, listing.lines))

        def heat(line: Line) -> float:
            moved = max((max(m.rise, abs(m.net)) for m in line.memory.values()), default=0)
            return max(
                fraction(line_time(line), whole) or 0,
                hotspots.wait_time(line) / (wait_ns + (whole or 0) or 1),
                moved / max(self._top_rise, moved) if moved >= _COLD_BYTES else 0,
                2.0 * ((line.file, line.line) in self._peak_lines),
            )

        ranked = sorted(listing.lines, key=heat, reverse=True)
        warm = [line for line in ranked if heat(line) >= _COLD_SHARE] or ranked
        if not self._small:  # many lines can move much memory, and must not crowd out the slowest
            slowest = sorted(warm, key=lambda line: line_time(line) or 0, reverse=True)
            warm = warm[:_WARM_LINES] + slowest[: _WARM_LINES // 2]
        return {line.line for line in warm}

    def _other_functions(self, others: Sequence[Listing], sources: Sources) -> Iterator[Part]:
        listed = others[:_OTHER_FUNCTIONS]
        some = f"the first {len(listed)} of {len(others):,}" if len(others) > len(listed) else ""
        yield Heading("Other functions", some, level=2)
        memory = MemoryColumns((listing.function.memory for listing in listed), rise_only=True)
        columns = [Column("Work", "duration"), Column("Total", "duration"), marks.MEASURED]
        columns += [
            Column("Calls", "count"),
            *memory.columns,
            Column("Function", "place"),
            Column("Where", "place"),
        ]
        rows = []
        for listing in listed:
            function = listing.function
            own = listing.time_ns and min(listing.time_ns, sum(map(hotspots.work_time, listing.lines)))
            times = marks.traced(listing.time_ns, function.time_ns, function.overhead_ns)
            if self._sampled:
                times[0] = marks.sampled(times[0], sum(line.samples or 0 for line in listing.lines))
            figures = [own, *times, function.calls or None, *memory.cells(function.memory)]
            rows.append(
                Row(
                    [
                        *figures,
                        labels.function_name(function.name),
                        sources.place(function.file, function.first_line),
                    ]
                )
            )
        yield Table(columns, rows)

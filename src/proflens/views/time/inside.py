"""Under each of the hottest lines, the library functions and the compiled code that take its work."""

from collections.abc import Iterator, Sequence

from proflens.analysis.time.hotspots import work_time
from proflens.analysis.time.libraries import Libraries, Stage, by_library
from proflens.analysis.time.precision import FEW_SAMPLES
from proflens.analysis.time.stacks import Place
from proflens.analysis.time.trees import is_public
from proflens.analysis.time.work import Work
from proflens.model.rows import Line
from proflens.views.columns import fraction
from proflens.views.parts import Column, Heading, Part, Row, Table
from proflens.views.sources import Sources
from proflens.views.time import marks
from proflens.wording import labels, states

NO_LINE = "(under no line of yours)"

_HOT_SHARE = 0.05  # of the work, from which a line is looked into
_STAGE_SHARE = 0.03  # of the work, and
_STAGE_SHARE_OF_LINE = 0.05
_STAGES = 12  # shared out among the lines by their work
_TITLE = 50  # characters
_NATIVE_ROWS = 3  # under one line

_COLUMNS = (
    Column("Work", "duration"),
    Column("Share", "share"),
    Column("Function", "name", height=1),
    marks.state_column(spare=8),
    Column("Where", "place", spare=9),
)


def parts(
    work: Work, libraries: Libraries, hot: Sequence[Line], sources: Sources, name: str
) -> Iterator[Part]:
    titles: dict[Place | None, str] = {
        (line.file, line.line): _title(line, sources)
        for line in hot
        if work_time(line) >= _HOT_SHARE * work.work_ns
    }
    if work.outside_ns >= _HOT_SHARE * work.work_ns:
        titles[None] = NO_LINE
    found = [(place, inside) for place in titles if (inside := libraries.inside(place))]
    rows: list[Row] = []
    for place, inside in sorted(found, key=lambda pair: -pair[1].time_ns):
        if below := table(work, libraries, place, sources, depth=1).rows:
            share = fraction(inside.time_ns, work.work_ns)
            rows += [Row([inside.time_ns, share, titles[place], None, None], "strong"), *below]
    if rows:
        yield Heading("Inside those lines", labels.joined(name, "A > B: A spends its time in B"))
        yield Table(_COLUMNS, rows)


def _title(line: Line, sources: Sources) -> str:
    title = f"{sources.place(line.file, line.line)}  {(line.source or '').strip()}"
    return title if len(title) <= _TITLE else f"{title[: _TITLE - 3]}..."


def table(work: Work, libraries: Libraries, place: Place | None, sources: Sources, depth: int = 0) -> Table:
    """Of one line. It has no rows if nothing inside stands out."""
    inside = libraries.inside(place)
    if not inside or inside.samples < FEW_SAMPLES:
        return Table(_COLUMNS, [])
    least = max(_STAGE_SHARE * work.work_ns, _STAGE_SHARE_OF_LINE * inside.time_ns)
    least = max(least, inside.time_ns * 3 / inside.samples)  # one or two samples are no stage
    top = libraries.stages(place, least, max(round(_STAGES * inside.time_ns / work.work_ns), 2))
    least = max([least * inside.on_core_share, *sorted(_native_times(top), reverse=True)[_NATIVE_ROWS - 1 :]])
    return Table(_COLUMNS, list(_rows_below(top, depth, least, work.work_ns, sources)))


def _native_times(stage: Stage) -> Iterator[int]:
    yield from (sum(function.time_ns for function in group) for group in by_library(stage.native))
    for child in stage.children:
        yield from _native_times(child)


def _path(first: str, last: str) -> str:
    """A class or a name that they share is given once."""
    first, last = labels.function_name(first), labels.function_name(last)
    owner, _, name = first.rpartition(".")
    return first if name == last.rpartition(".")[2] else f"{first} > {last.removeprefix(f'{owner}.')}"


def _rows_below(stage: Stage, depth: int, least: float, whole: int, sources: Sources) -> Iterator[Row]:
    """Its stages, and then the shared libraries that take `least` outside them."""
    for child in stage.children:
        public = [frame for frame in child.frames if is_public(frame.name)]
        last = public[-1] if child.divides else child.frames[-1]
        name = _path((public or [last])[0].name, last.name)
        cells = [child.time_ns, fraction(child.time_ns, whole), name, states.split(child.states)]
        yield Row([*cells, sources.place(last.file, last.first_line)], depth=depth)
        yield from _rows_below(child, depth + 1, least, whole, sources)
    for group in by_library(stage.native):
        if (ns := sum(function.time_ns for function in group)) >= least:
            name = labels.native_name(group[0].library, [function[1:] for function in group])
            yield Row([ns, fraction(ns, whole), name, None, None], "faint", depth)

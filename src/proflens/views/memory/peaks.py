"""The peak of each device with the blocks alive at it, and what they were for."""

from collections import Counter
from collections.abc import Iterator, Mapping

from proflens.analysis.memory.peaks import (
    block_groups,
    blocks_at,
    group_name,
    highest_peaks,
    memory_split,
    notable_peaks,
    rise_at,
    uncounted,
)
from proflens.analysis.memory.resident import histories_of
from proflens.analysis.time.hotspots import is_import
from proflens.model.rows import ROLES, Peak
from proflens.model.tables import Tables
from proflens.views.columns import fraction
from proflens.views.parts import Code, Column, Heading, Paragraph, Part, Row, Table
from proflens.views.sources import Sources
from proflens.wording import labels, units

_PLACES = 8  # that hold blocks at a peak
_IMPORTS_SHARE = 0.2
_SMALL_BYTES = 16 * 2**20  # a worker's peak below this gets only a line
_DETAILED_GPUS = 2  # the others of a large job get a line each


def peak_parts(tables: Tables) -> Iterator[Part]:
    """Without RAM where its resident size is known, which tells more."""
    sources, resident = Sources(tables), histories_of(tables)
    for role in ROLES:
        peaks = notable_peaks(peak for peak in tables.peaks if tables.process(peak.process).role == role)
        peaks = [peak for peak in peaks if peak.device != "cpu" or peak.process not in resident]
        gpus = sorted((peak for peak in peaks if peak.device != "cpu"), key=lambda peak: -peak.bytes)
        for peak in peaks:
            yield peak_heading(tables, sources, peak)
            matters = role == "main" or (role == "worker" and peak.bytes >= _SMALL_BYTES)
            if matters and peak not in gpus[_DETAILED_GPUS:]:
                if code := sources.code(peak.file, peak.line):
                    yield Table([Column("", "code")], [Row([code], "strong")])
                if (rise := rise_at(tables, peak)) is not None and rise < peak.bytes / 100:
                    yield Paragraph(f"This line adds at most {units.size(rise)}; the rest was already alive.")
                yield from holder_parts(tables, sources, peak)


def memory_name(tables: Tables, process: int, device: str) -> str:
    """Plain "RAM" is the resident size, where that is known."""
    return (
        "Requested RAM" if device == "cpu" and process in histories_of(tables) else labels.memory_name(device)
    )


def peak_heading(tables: Tables, sources: Sources, peak: Peak) -> Heading:
    process = tables.process(peak.process)
    device = tables.device(peak.process, peak.device)
    where = " above its start" if peak.relative else ""
    where += f" in {sources.place(peak.file, peak.line)}" if peak.file else ""
    detail = labels.joined(
        peak.operator,
        labels.process_name(tables, process),
        None if peak.at_ns is None else f"after {units.duration(peak.at_ns)}",
        None if peak.reserved_peak is None else f"{units.size(peak.reserved_peak)} reserved",
        f"of {units.size(device.capacity)}" if device and device.capacity else None,
    )
    return Heading(
        f"{memory_name(tables, peak.process, peak.device)} peaks at {units.size(peak.bytes)}{where}",
        detail,
        role=process.role,
    )


def holder_parts(tables: Tables, sources: Sources, peak: Peak, limit: int = _PLACES) -> Iterator[Part]:
    rows: list[Row] = []
    groups = block_groups(blocks_at(tables, peak), peak.bytes)
    for group in groups[:limit]:
        first, size = group[0], sum(block.bytes for block in group)
        if rows and size < peak.bytes / 100:
            break
        text = first.expression or sources.line(first.file, first.line)
        shapes = {(block.dtype, block.shape) for block in group}
        shape = f"[{','.join(map(str, first.shape))}]" if first.shape and len(shapes) == 1 else None
        what = " ".join(word for word in (group_name(group), shape and first.dtype, shape) if word)
        place = sources.place(first.file, first.line)
        cells = [size, fraction(size, peak.bytes), len(group), what or first.operator, first.range, place]
        rows.append(Row([*cells, Code.alone(text)]))
    rest = peak.bytes - sum(row.cells[0] for row in rows)
    left_out = sum(block.bytes for group in groups[len(rows) :] for block in group)
    if (rest if len(rows) == limit else min(left_out, rest)) > peak.bytes / 100:
        rows.append(Row([rest, fraction(rest, peak.bytes), None, "all the rest", None, None, None], "faint"))
    if rows:
        columns = [
            Column("Alive", "size"),
            Column("Share", "share", spare=2),
            Column("Blocks", "count", spare=1),
        ]
        columns += [
            Column("What", "name"),
            Column("Range", "name", spare=1),
            Column("Allocated in", "place"),
            Column("Source", "code", clip=True),
        ]
        yield Table(columns, rows).measured()
        yield from _imports(tables, peak)
    if peak.earlier and peak.earlier > 0:
        share = units.share(peak.earlier / max(peak.bytes, peak.earlier))
        yield Paragraph(f"{units.size(peak.earlier)} ({share}) was allocated before the trace began.")


def _imports(tables: Tables, peak: Peak) -> Iterator[Part]:
    """They leave small objects, so without this the table may explain only a fraction of the peak."""
    lines = (line for line in tables.lines if line.process == peak.process and is_import(line))
    by_file: Counter[str] = Counter()
    for line in lines:
        by_file[line.file] += line.memory[peak.device].net if peak.device in line.memory else 0
    left = max(by_file.values(), default=0)  # a file's imports include those of the files that it imports
    if 0 < _IMPORTS_SHARE * peak.bytes <= left <= peak.bytes:
        share = units.share(left / peak.bytes)
        yield Paragraph(f"Imports left {units.size(left)} in use, as much as {share} of the peak.")


def split_parts(tables: Tables) -> Iterator[Part]:
    """For the device that holds most of a model."""
    found = [(peak, *memory_split(tables, peak)) for peak in highest_peaks(tables.peaks).values()]
    if split := [(peak, at_peak, maxima) for peak, at_peak, maxima in found if maxima]:
        peak, at_peak, maxima = max(split, key=lambda entry: sum(entry[2].values()))
        name = memory_name(tables, peak.process, peak.device)
        yield Heading(f"{name} by use", "the maxima fall at different moments")
        columns = [Column("At peak", "size"), Column("Share", "share"), Column("Maximum", "size")]
        sizes: Mapping[str, int | None] = at_peak or dict.fromkeys(maxima)
        outside = uncounted(tables, peak)
        sizes = {use: size or None if use in outside else size for use, size in sizes.items()}
        rows = [Row([size, fraction(size, peak.bytes), maxima.get(use), use]) for use, size in sizes.items()]
        yield Table([*columns, Column("Use", "label")], rows).measured()
        if outside:
            amounts = " and ".join(f"{units.size(size)} of {use}" for use, size in outside.items())
            yield Paragraph(
                f"The peak leaves out {amounts.replace('optimizer', 'optimizer state')}: RAM totals do not "
                "count what is mapped from a file, shared between processes, or older than the recording."
            )

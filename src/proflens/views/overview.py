"""What every view opens and ends with: the run, whether it finished, and the notices."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from proflens.analysis.memory.job import fullest_job
from proflens.analysis.memory.peaks import highest_peaks
from proflens.analysis.memory.resident import fullest
from proflens.analysis.time.hotspots import overheads
from proflens.analysis.time.stacks import is_sampled
from proflens.base import measures
from proflens.model.figures import total
from proflens.model.rows import Process
from proflens.model.tables import Tables
from proflens.views.parts import Heading, Paragraph, Part
from proflens.views.sources import Sources
from proflens.wording import endings, labels, units

_UNFINISHED = 4  # processes that are named one by one
_COMMAND = 100  # characters
_SHORT_RUN = 200  # samples


def in_brief(tables: Tables) -> str:
    walls = [process.wall_ns for process in tables.processes if process.wall_ns is not None]
    peaks = {device: peak.bytes for device, peak in highest_peaks(tables.peaks).items()}
    if moment := fullest(tables):
        peaks = {"RAM": moment.bytes} | {device: size for device, size in peaks.items() if device != "cpu"}
    phrases = labels.joined(
        units.duration(max(walls)) if walls else None,
        _processes(tables),
        units.counted(len(tables.lines), "line") if tables.lines else None,
        units.counted(len(tables.calls), "call node") if tables.calls else None,
        *(f"{device} peak {units.size(size)}" for device, size in list(peaks.items())[:2]),
        None if tables.complete else "incomplete",
    )
    return phrases or "empty"


def _processes(tables: Tables) -> str | None:
    if len(tables.processes) < 2:
        return None
    roles = Counter(process.role for process in tables.processes)
    return " + ".join(f"{number:,} {role}" for role, number in roles.items()) + " processes"


def around(tables: Tables, body: Iterable[Part]) -> Iterator[Part]:
    yield from opening(tables)
    yield from body
    yield from notices(tables)


def opening(tables: Tables) -> Iterator[Part]:
    if tables.processes:
        yield Heading(title(tables))
    if sentences := facts(tables):
        yield Paragraph(sentences, "faint")
    yield from warnings(tables)


def _mains(tables: Tables) -> Sequence[Process]:
    return [process for process in tables.processes if process.role == "main"] or tables.processes


def title(tables: Tables) -> str:
    command = next((process.command for process in _mains(tables)), None) or ""
    command = command if len(command) <= _COMMAND else f"{command[: _COMMAND - 3]}..."
    return f"Profile of {command}" if command else "Profile"


def facts(tables: Tables) -> str:
    if not tables.processes:
        return ""
    longest = max(_mains(tables), key=lambda process: process.wall_ns or 0)
    job, rss = fullest_job(tables), max(process.peak_rss or 0 for process in tables.processes)
    totals = labels.joined(
        _length(tables, longest),
        _cpu_use(tables, longest),
        _processes(tables),
        f"RAM peak {units.size(job.peak)}" if job else f"peak RSS {units.size(rss)}" if rss else None,
    )
    return " ".join(filter(None, [totals and f"{totals}.", _method(tables, longest)]))


def _length(tables: Tables, longest: Process) -> str | None:
    if edges := [ns for process in tables.processes for ns in process.stretch_ns or ()]:
        start, end = (
            f"{ns / 1e9:,.{3 if max(edges) - min(edges) < 1e9 else 1}f} s" for ns in (min(edges), max(edges))
        )
        return f"Only the {units.duration(max(edges) - min(edges))} from {start} to {end} of the run"
    if longest.wall_ns is None:
        return None
    length = units.duration(longest.wall_ns)
    if longest.ending == "exit" and longest.complete and not longest.exception:
        status = next((process.exit_status for process in _mains(tables) if process.exit_status), 0)
        if status:
            return f"Exited with status {status} after {length}"
        if all(process.complete and process.ending == "exit" for process in _mains(tables)):
            return f"Finished: {length} in all"
    return f"{length} in all"


def warnings(tables: Tables) -> Iterator[Part]:
    yield from _unfinished(tables)
    # Nothing of these was lost, but their figures are those of a shorter run.
    stopped = [p for p in _mains(tables) if p.complete and p.ending not in (None, *endings.UNREMARKABLE)]
    for process in [p for p in stopped if p.ending != "exit" or p.last_file or p.exception][:_UNFINISHED]:
        yield Paragraph(endings.unfinished(tables, process), "warning", quotes=())


def _cpu_use(tables: Tables, longest: Process) -> str | None:
    cpu_ns = total(process.cpu_ns for process in tables.processes)
    if cpu_ns is None:
        return None
    phrase = f"{units.duration(cpu_ns)} of CPU time"
    if not (longest.wall_ns and longest.cores):
        return phrase
    busy = cpu_ns / longest.wall_ns
    if len(tables.processes) == 1:
        return f"{phrase} ({busy:.1f} of {units.counted(longest.cores, 'core')})"
    return f"{phrase} ({busy:.1f} cores; a process may use {longest.cores:,})"


def _method(tables: Tables, longest: Process) -> str | None:
    """How the times came about."""
    if is_sampled(tables):
        samples = max(process.samples or 0 for process in tables.processes)
        if samples >= _SHORT_RUN:
            return f"Sampled {samples:,} times."
        return f"Sampled only {units.counted(samples, 'time')}: the `exact` measure suits so short a run."
    if not (overhead_ns := overheads(tables)[longest.id]):
        return None
    sentence = f"Lines and calls are net of an estimated {units.duration(overhead_ns)} of overhead"
    gross = [name for name in ("steps", "modules") if getattr(tables, name)]
    return f"{sentence}; the times of {' and '.join(gross)} include it." if gross else f"{sentence}."


def _unfinished(tables: Tables) -> Iterator[Part]:
    processes = [process for process in tables.processes if not process.complete]
    if not processes:
        return
    yield Heading("This profile is incomplete", level=2)
    sources = Sources(tables)
    for process in processes[:_UNFINISHED]:
        text = sources.line(process.last_file, process.last_line)
        sentence = endings.unfinished(tables, process)
        yield Paragraph(f"{sentence[:-1]}: {text.strip()}" if text else sentence, "warning", quotes=())
    if more := len(processes[_UNFINISHED:]):
        yield Paragraph(f"{units.counted(more, 'more process', 'more processes')} did not finish.", "warning")


def notices(tables: Tables) -> Iterator[Part]:
    if tables.notices:
        yield Heading("Notices")
        yield from (Paragraph(notice, "warning", quotes=measures.NAMES) for notice in tables.notices)

"""Which lines hold the resident peak, what the whole job needs, and how close that is to its limit."""

from collections.abc import Iterator, Sequence

from proflens.analysis.memory.job import Job, fullest_job
from proflens.analysis.memory.peaks import peak_of
from proflens.analysis.memory.resident import Holder, Moment, fullest
from proflens.analysis.memory.widening import Widening, widening_at
from proflens.findings.memory.peak import with_widening
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.rows import Peak
from proflens.model.tables import Tables
from proflens.wording import labels, resident, units

_LINES, _NAMES = 3, 5
_WORTH_NAMING = 0.1  # of the peak, for any line but the first
_NEARLY_ALL = 0.97  # of a line's bytes, for one name to stand for them
_CLOSE = 0.9  # to the limit


class ResidentPeak(Evidence, kw_only=True):
    moment: Moment
    who: str
    requested: Peak | None
    job: Job
    is_close: bool  # to the limit
    widening: Widening | None

    def details(self) -> dict[str, object]:
        return {"job_peak": self.job.peak}


def detect(tables: Tables) -> Iterator[ResidentPeak]:
    moment, job = fullest(tables), fullest_job(tables)
    if not moment or not job:
        return
    process, (file, line) = tables.process(moment.process), moment.place
    holders = (holder for holder in moment.holders if 100 * holder.bytes >= moment.bytes)
    names = dict.fromkeys(holder.name for holder in holders if holder.name and holder.name != "temporary")
    is_close = bool(job.limit and job.peak >= _CLOSE * job.limit)
    requested = peak_of(tables, moment.process, "cpu")
    widening = widening_at(tables, requested) if requested else None
    yield ResidentPeak(
        moment=moment,
        who=labels.process_name(tables, process),
        requested=requested,
        is_close=is_close,
        widening=widening,
        job=job,
        file=file,
        line=line,
        gain=1.0 if is_close else widening.bytes / 2 / moment.bytes if widening else 0.0,
        alarm=is_close or bool(widening),
        bytes=moment.bytes,
        variables=tuple(names)[:_NAMES] or None,
        rank=process.rank,
        device="cpu",
    )


def describe(peak: ResidentPeak) -> Words:
    moment = peak.moment
    lines = moment.lines()[:_LINES]
    lines = [
        line for n, line in enumerate(lines) if _size(line) >= (_WORTH_NAMING if n else 0.01) * moment.bytes
    ]
    phrases = [(_size(line), _held_by(line, moment)) for line in lines]
    for kind in ("imports", "earlier"):
        if (size := moment.of_kind(kind)) >= 2 * _WORTH_NAMING * moment.bytes:
            phrases.append((size, f"is {resident.kind_name(Holder(kind=kind, bytes=size), moment)}"))
    held = "; ".join(f"{units.size(size)} {phrase}" for size, phrase in sorted(phrases, reverse=True))
    who = f" in {peak.who}" if peak.who else ""
    sentences = (
        f"RAM peaks at {units.size(moment.bytes)}{who}{f': {held}' if held else ''}.",
        resident.difference(moment, peak.requested),
        resident.whole_job(peak.job, moment.bytes),
        resident.limit(peak.job),
    )
    advice = "At the limit the kernel kills it. Raise the limit, or hold less at once."
    words = Words(
        " ".join(filter(None, sentences)),
        advice if peak.is_close else None,
        tuple(code for line in lines for code in _code(line)),
    )
    return with_widening(words, peak.widening)


def _size(holders: Sequence[Holder]) -> int:
    return sum(holder.bytes for holder in holders)


def _name(line: Sequence[Holder]) -> str | None:
    """Of the holder that is most of the line."""
    first = line[0]
    return first.name if first.name != "temporary" and 2 * first.bytes > _size(line) else None


def _code(line: Sequence[Holder]) -> list[str]:
    return [*filter(None, [_name(line)]), *resident.library_functions(line[0])]


def _held_by(line: Sequence[Holder], moment: Moment) -> str:
    first, name = line[0], _name(line)
    is_most = 2 * _size([holder for holder in line if holder.kind == first.kind]) > _size(line)
    named = _size([holder for holder in line if holder.name == name])
    is_all_named = named >= _NEARLY_ALL * _size(line)
    phrase = f"is {labels.quoted(name)} from" if name and is_all_named else "comes from"
    functions = " under ".join(map(labels.quoted, reversed(resident.library_functions(first))))
    details = labels.joined(
        resident.kind_name(first, moment) if is_most and first.kind not in ("blocks", "untracked") else None,
        functions and f"in {functions}",
        f"{units.size(named)} of it in {labels.quoted(name)}" if name and not is_all_named else None,
        "or from an earlier line whose work went on in the background" if first.unsure else None,
    )
    return f"{phrase} {labels.place(first.file, first.line)}{f' ({details})' if details else ''}"


RULE = Rule(id="peak", needs=("resident_levels",), detect=detect, describe=describe)

"""Forked workers that each end up with a copy of their parent's memory."""

from collections import Counter
from collections.abc import Iterator

from proflens.analysis.memory.resident import histories_of
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.evidence import Holding
from proflens.model.rows import Process
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES = 32 * 2**20  # in one worker; the interpreter and torch copy up to half of this by themselves
_LEAST_SHARE = 0.15  # of the worker's memory
_CONTAINERS = ("list", "dict", "set", "tuple")


class Copied(Evidence, kw_only=True):
    workers: int
    each: int
    container: Holding | None

    def details(self) -> dict[str, object]:
        return {"workers": self.workers}


def detect(tables: Tables) -> Iterator[Copied]:
    lines: Counter[tuple[str, int | None]] = Counter()
    copies, largest = {}, 1
    for process, history in histories_of(tables).items():
        # Copies leave the level as it is, so the last moment has most of them, not the highest.
        moments = (history.peak(), history.moment(len(history.levels.high) - 1))
        held = [[h for h in moment.holders if h.kind == "copied" and h.file] for moment in moments]
        holders = max(held, key=lambda group: sum(holder.bytes for holder in group))
        size = sum(holder.bytes for holder in holders)
        if size >= max(_LEAST_BYTES, _LEAST_SHARE * moments[0].bytes):
            copies[process], largest = size, max(largest, moments[0].bytes)
            for holder in holders:
                lines[holder.file or "", holder.line] += holder.bytes
    if not copies:
        return
    workers = _most_at_once([tables.process(process) for process in copies])
    each = sum(copies.values()) // len(copies)
    containers = (row for row in tables.holdings if row.process not in copies and row.type in _CONTAINERS)
    (file, line), _ = lines.most_common(1)[0]
    yield Copied(
        workers=workers,
        each=each,
        container=max((c for c in containers if c.bytes >= each / 3), key=lambda c: c.bytes, default=None),
        file=file,
        line=line,
        gain=workers * each / (largest + workers * each),
        bytes=workers * each,
        saves_bytes=workers * each,
        device="cpu",
    )


def _most_at_once(workers: list[Process]) -> int:
    """Each epoch may start new ones."""
    spans = [(start := w.started_ns or 0, start + (w.wall_ns or 0)) for w in workers]
    return max(sum(start <= moment <= end for start, end in spans) for moment, _ in spans)


def describe(copied: Copied) -> Words:
    who = f"Each of {copied.workers} forked workers" if copied.workers > 1 else "A forked worker"
    message = (
        f"{who} copies {units.size(copied.each)} of its parent's memory on write, mostly in "
        f"{labels.place(copied.file, copied.line)}."
    )
    if not (container := copied.container):
        return Words(
            message,
            "Even reading a Python object writes its reference count. Keep shared data in arrays or Arrow "
            "tables that workers only read.",
        )
    return Words(
        f"{message} The parent holds {container.shape[0]:,} objects in {labels.quoted(container.name)}.",
        "Even reading a Python object writes its reference count. Keep them in one numpy array, tensor or "
        "Arrow array instead.",
        (container.name,),
    )


RULE = Rule(
    id="copy_on_write", needs=("resident_holders",), detect=detect, describe=describe, checks="forked copies"
)

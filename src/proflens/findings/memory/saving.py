"""A new line that releases dead variables, and what that takes off the peak."""

import math
from collections.abc import Iterator

from proflens.analysis.memory.dead_frames import frame_savings
from proflens.analysis.memory.peaks import highest_peaks
from proflens.analysis.memory.resident import fullest, share_of_real_peak
from proflens.analysis.memory.savings import savings_at
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.evidence import Saving
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 2**20, 0.05
_NEVER_TRIVIAL = 64 * 2**20


class DeadVariables(Evidence, kw_only=True):
    saving: Saving
    peak: int
    edit: str
    qualifier: str  # of the peak, where the report's headline is another

    def details(self) -> dict[str, object]:
        return {"edit": self.edit} | {
            key: getattr(self.saving, key) for key in ("side", "next_file", "next_line")
        }


def detect(tables: Tables) -> Iterator[DeadVariables]:
    top = fullest(tables)
    # A little RAM, less than the imports take, is no fault, whatever its share of a small peak.
    trivial = min(top.of_kind("imports"), _NEVER_TRIVIAL) if top else 0
    for peak in highest_peaks(tables.peaks).values():
        qualifier = " of requests" if peak.device == "cpu" and tables.resident_levels else ""
        for saving in savings_at(tables, peak):
            share = share_of_real_peak(tables, peak, saving.variables, saving.bytes)
            if saving.bytes >= _LEAST_BYTES and share >= _LEAST_SHARE:
                yield _evidence(saving, share, peak.bytes, qualifier, trivial * (peak.device == "cpu"))
    if top:
        for saving in [row for row in tables.savings if not row.is_proven] or frame_savings(tables):
            if saving.process == top.process:
                yield _evidence(saving, min(saving.bytes / top.bytes, 1), top.bytes, "", trivial)


def _evidence(saving: Saving, share: float, peak: int, qualifier: str, trivial: int) -> DeadVariables:
    names = saving.variables
    return DeadVariables(
        saving=saving,
        peak=peak,
        qualifier=qualifier,
        edit=f"del {', '.join(names)}" if saving.deletable else " = ".join([*names, "None"]),
        file=saving.file,
        line=saving.line,
        gain=share,
        alarm=share >= _LEAST_SHARE and saving.bytes > trivial,
        bytes=saving.bytes,
        variables=names,
        device=saving.device,
    )


def describe(dead: DeadVariables) -> Words:
    saving, edit = dead.saving, dead.edit
    place, file, line = f"{saving.side} line {saving.line}", saving.next_file, saving.next_line
    which = "the peak" if saving.device == "cpu" else f"the peak on {saving.device}"
    message = f"`{edit}` {place} lowers {which} by at least {_rounded_down(saving.bytes)}"
    if not saving.is_proven:
        message = f"`{edit}` {place} frees up to {units.size(saving.bytes)} of polars data before the peak"
    if file:
        where = f"on line {line}" if file == saving.file else f"in {labels.place(file, line)}"
        message += f"; the next peak is {where}"
    share = units.share(saving.bytes / dead.peak)
    return Words(
        f"{message}.",
        f"Nothing reads {'these values' if saving.variables[1:] else 'this value'} again. "
        f"That is {share} of the {units.size(dead.peak)} peak{dead.qualifier}.",
        (edit,),
    )


def _rounded_down(size: int) -> str:
    unit = 1024 ** math.floor(math.log(size / 999.5, 1024) + 1)
    step = unit * 10.0 ** max(math.floor(math.log10(size / unit)) - 2, -2)
    return units.size(math.floor(size / step + 1e-9) * step)


RULE = Rule(id="saving", needs=("peaks",), detect=detect, describe=describe, checks="dead variables")

"""A new line that releases dead variables, and what that takes off the peak."""

import math
from collections.abc import Iterator

from proflens.analysis.memory.peaks import highest_peaks
from proflens.analysis.memory.savings import savings_at
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.evidence import Saving
from proflens.model.rows import Peak
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 2**20, 0.01
_ALARMING_SHARE = 0.05


class DeadVariables(Evidence, kw_only=True):
    saving: Saving
    peak: Peak
    edit: str

    def details(self) -> dict[str, object]:
        return {"edit": self.edit} | {
            key: getattr(self.saving, key) for key in ("side", "next_file", "next_line")
        }


def detect(tables: Tables) -> Iterator[DeadVariables]:
    for peak in highest_peaks(tables.peaks).values():
        for saving in savings_at(tables, peak):
            if saving.bytes >= max(_LEAST_BYTES, _LEAST_SHARE * peak.bytes):
                names, share = saving.variables, saving.bytes / peak.bytes
                yield DeadVariables(
                    saving=saving,
                    peak=peak,
                    edit=f"del {', '.join(names)}" if saving.deletable else " = ".join([*names, "None"]),
                    file=saving.file,
                    line=saving.line,
                    gain=share,
                    alarm=share >= _ALARMING_SHARE,
                    bytes=saving.bytes,
                    variables=names,
                    device=peak.device,
                )


def describe(dead: DeadVariables) -> Words:
    saving, peak, edit = dead.saving, dead.peak, dead.edit
    place, file, line = f"{saving.side} line {saving.line}", saving.next_file, saving.next_line
    which = "the peak" if peak.device == "cpu" else f"the peak on {peak.device}"
    message = f"`{edit}` {place} lowers {which} by at least {_rounded_down(saving.bytes)}"
    if file:
        where = f"on line {line}" if file == saving.file else f"in {labels.place(file, line)}"
        message += f"; the next peak is {where}"
    return Words(
        f"{message}.",
        f"Nothing reads {'these values' if saving.variables[1:] else 'this value'} again. "
        f"That is {units.share(dead.gain)} of the {units.size(peak.bytes)} peak.",
        (edit,),
    )


def _rounded_down(size: int) -> str:
    unit = 1024 ** math.floor(math.log(size / 999.5, 1024) + 1)
    step = unit * 10.0 ** max(math.floor(math.log10(size / unit)) - 2, -2)
    return units.size(math.floor(size / step + 1e-9) * step)


RULE = Rule(id="saving", needs=("peaks",), detect=detect, describe=describe, checks="dead variables")

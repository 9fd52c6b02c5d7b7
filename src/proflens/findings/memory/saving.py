"""A new line that releases dead variables, and what that takes off the peak."""

import math
from collections.abc import Iterator

from proflens.analysis.memory.peaks import highest_peaks
from proflens.analysis.memory.savings import Saving, savings_at
from proflens.model.findings import Finding
from proflens.model.rows import Peak
from proflens.model.tables import Tables
from proflens.wording import labels, units

_LEAST_BYTES, _LEAST_SHARE = 2**20, 0.01
_ALARMING_SHARE = 0.05


def find(tables: Tables) -> Iterator[Finding]:
    for peak in highest_peaks(tables.peaks).values():
        for saving in savings_at(tables, peak):
            if saving.bytes >= max(_LEAST_BYTES, _LEAST_SHARE * peak.bytes):
                yield _finding(saving, peak)


def _finding(saving: Saving, peak: Peak) -> Finding:
    names, gap, then = saving.variables, saving.gap, saving.next_peak
    edit = f"del {', '.join(names)}" if saving.deletable else " = ".join([*names, "None"])
    which = "the peak" if peak.device == "cpu" else f"the peak on {peak.device}"
    message = f"`{edit}` {gap.side} line {gap.line} lowers {which} by at least {_rounded_down(saving.bytes)}"
    if then.file:
        where = (
            f"on line {then.line}" if then.file == saving.file else f"in {labels.place(then.file, then.line)}"
        )
        message += f"; the next peak is {where}"
    share = saving.bytes / peak.bytes
    return Finding(
        kind="saving",
        message=f"{message}.",
        quotes=(edit,),
        advice=f"Nothing reads {'these values' if names[1:] else 'this value'} again. "
        f"That is {units.share(share)} of the {units.size(peak.bytes)} peak.",
        file=saving.file,
        line=gap.line,
        gain=share,
        alarm=share >= _ALARMING_SHARE,
        bytes=saving.bytes,
        variables=names,
        device=peak.device,
        details={"edit": edit, "side": gap.side, "next_file": then.file, "next_line": then.line},
    )


def _rounded_down(size: int) -> str:
    unit = 1024 ** math.floor(math.log(size / 999.5, 1024) + 1)
    step = unit * 10.0 ** max(math.floor(math.log10(size / unit)) - 2, -2)
    return units.size(math.floor(size / step + 1e-9) * step)

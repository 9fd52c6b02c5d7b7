"""Where each device peaked, and what was alive then."""

from collections.abc import Iterator

from proflens.analysis import hotspots
from proflens.model.findings import Finding
from proflens.model.tables import Tables
from proflens.views import labels, units


def find(tables: Tables) -> Iterator[Finding]:
    for device, peak in hotspots.highest_peaks(tables.peaks).items():
        where = f", in {labels.place(peak.file, peak.line)}" if peak.file else ""
        yield Finding(
            kind="peak",
            message=f"{labels.memory_name(device)} peaks at {units.size(peak.bytes)}{where}.",
            file=peak.file,
            line=peak.line,
            alarm=False,
            bytes=peak.bytes,
            device=device,
        )

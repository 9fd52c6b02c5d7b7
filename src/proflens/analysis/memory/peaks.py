"""Where memory peaked, and what was alive then."""

from collections.abc import Iterable

from proflens.model.rows import Block, Peak
from proflens.model.tables import Tables

_CURRENT = 0.99  # of the peak, that a killed process must have reached at its last split
NEGLIGIBLE = 1e-5  # of the highest peak


def device_order(device: str) -> tuple[bool, int, str]:
    return device != "cpu", len(device), device


def highest_peaks(peaks: Iterable[Peak]) -> dict[str, Peak]:
    """For each device, that of the process which peaked highest."""
    highest: dict[str, Peak] = {}
    for peak in sorted(peaks, key=lambda peak: (device_order(peak.device), -peak.bytes)):
        highest.setdefault(peak.device, peak)
    return highest


def notable_peaks(peaks: Iterable[Peak]) -> list[Peak]:
    """The highest of each device, without the few bytes that a GPU job allocates on the CPU."""
    highest = highest_peaks(peaks).values()
    least = NEGLIGIBLE * max((peak.bytes for peak in highest), default=0)
    return [peak for peak in highest if peak.bytes >= least]


def rise_at(tables: Tables, peak: Peak) -> int | None:
    """The rise of the line in which the peak fell. A small one only topped off what others had allocated."""
    lines = (line for line in tables.lines if (line.file, line.line) == (peak.file, peak.line))
    found = (line.memory.get(peak.device) for line in lines if line.process == peak.process)
    return max((memory.rise for memory in found if memory), default=None)


def blocks_at(tables: Tables, peak: Peak) -> list[Block]:
    alive = (block for block in tables.blocks if (block.process, block.device) == (peak.process, peak.device))
    return sorted(alive, key=lambda block: -block.bytes)


def peak_of(tables: Tables, process: int, device: str) -> Peak | None:
    return next((peak for peak in tables.peaks if (peak.process, peak.device) == (process, device)), None)


def memory_split(tables: Tables, peak: Peak) -> tuple[dict[str, int] | None, dict[str, int] | None]:
    """The bytes of each use at the peak, and each use's own maximum."""
    for split in tables.memory_splits:
        if (split.process, split.device) == (peak.process, peak.device):
            other = max(peak.bytes - sum(split.at_peak.values()), 0)
            is_current = split.peak >= _CURRENT * peak.bytes
            return split.at_peak | {"other": other} if is_current else None, dict(split.maxima)
    return None, None


def uncounted(tables: Tables, peak: Peak) -> dict[str, int]:
    """The bytes of each use that are no part of the peak, though the program had them."""
    own = (split for split in tables.memory_splits if split.process == peak.process)
    return next((dict(split.uncounted or {}) for split in own if split.device == peak.device), {})

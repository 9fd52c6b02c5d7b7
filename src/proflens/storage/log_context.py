"""What every table read from one log needs: its units, devices, sources and memory figures."""

import io
import tokenize
from collections import defaultdict
from enum import IntEnum
from functools import lru_cache

import numpy as np

from proflens.model.rows import Memory
from proflens.model.streams import Column
from proflens.storage.log_format import Log


class Owner(IntEnum):
    LINE = 0
    FUNCTION = 1
    NODE = 2


class LogContext:
    def __init__(self, log: Log, process: int) -> None:
        self.log, self.totals, self.summary, self.process = log, log.totals, log.totals.summary, process
        self.measures: list[str] = log.facts["process"]["measures"]
        # By their place in the log. The CPU always has one, even when only GPUs were measured.
        self.devices = {
            place: f"cuda:{device.gpu}" if device.gpu >= 0 else "cpu"
            for place, device in enumerate(self.totals.devices)
            if device.gpu >= 0 or "memory" in self.measures
        }
        self._memory: dict[tuple[int, int], dict[str, Memory]] = defaultdict(dict)
        for owner, id, place, allocated, net, peak, rise, reserved in self.totals.memory.tolist():
            if place in self.devices:
                if closed := self._memory[owner, id].get(self.devices[place]):  # and it is running again
                    allocated, net = allocated + closed.allocated, net + closed.net
                    peak, rise = max(peak, closed.peak), max(rise, closed.rise)
                    reserved = max(reserved, closed.reserved_peak or 0)
                figures = Memory(max(allocated, 0), net, peak, rise, reserved if place else None)
                self._memory[owner, id][self.devices[place]] = figures

    def ns(self, ticks: float) -> int:
        return round(ticks * self.summary.ns_per_tick) if ticks > 0 else 0

    def ns_column(self, ticks: Column) -> Column:
        return np.maximum(ticks * self.summary.ns_per_tick + 0.5, 0).astype(np.int64)

    def memory(self, owner: Owner, id: int) -> dict[str, Memory]:
        return self._memory.get((owner, id), {})

    def place(self, line_id: int) -> tuple[str, int] | tuple[None, None]:
        """The file and line number."""
        if not line_id:
            return None, None
        line = self.totals.lines[line_id - 1]
        source = self.totals.functions["source"][line["function"] - 1]
        return self.log.sources[source - 1].path, int(line["number"])

    def source_lines(self, source_id: int) -> list[str]:
        content = self.log.sources[source_id - 1].content
        return [] if content is None else _lines_of(content)


@lru_cache(maxsize=256)  # the processes of a job run the same files
def _lines_of(content: bytes) -> list[str]:
    """Decoded and split as the compiler does: a form feed, for one, does not end a line."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        text = content.decode(encoding, "replace")
    except (SyntaxError, LookupError):
        text = content.decode("utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")

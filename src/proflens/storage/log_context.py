"""What every table read from one log needs: its units, devices, sources and memory figures."""

import io
import tokenize
from collections import defaultdict
from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np

from proflens.model.rows import Memory, Stats
from proflens.model.streams import Column
from proflens.storage.log_format import Log
from proflens.storage.log_texts import Texts


class Owner(IntEnum):
    LINE = 0
    FUNCTION = 1
    NODE = 2


class LogContext:
    def __init__(self, log: Log, texts: Texts, process: int) -> None:
        self.log, self._texts, self.process = log, texts, process
        (self.summary,) = log.rows("summary")
        self.ns_per_tick: float = self.summary.ns_per_tick
        self.wall_ns = self.ns(self.summary.end - self.summary.start)
        self.labels, self.sources = log.rows("labels"), log.rows("sources")
        self.measures: list[str] = log.metadata["process"]["measures"]
        # Whether hits and counts were taken.
        self.traces_lines = bool(self.summary.traces_lines)
        self.traces_calls = bool(self.summary.traces_calls)
        self.has_sampler = self.summary.ticks > 0 or "samples" in self.measures
        self._thread_names: dict[int, str] = {row.root: row.name for row in log.rows("threads")}
        # By their place in the log. The CPU always has one, even when only GPUs were measured.
        self.devices = {
            place: f"cuda:{device.gpu}" if device.gpu >= 0 else "cpu"
            for place, device in enumerate(log.rows("devices"))
            if device.gpu >= 0 or "memory" in self.measures or "samples" in self.measures
        }
        # Those whose changes were seen as they came. Of the others only the peak is known.
        self.followed_devices = {
            place: name
            for place, name in self.devices.items()
            if name == "cpu" or not log.metadata.get("gpu_peak_only")
        }
        self._memory: dict[tuple[int, int], dict[str, Memory]] = defaultdict(dict)
        for row in log.rows("memory"):
            if device := self.followed_devices.get(row.device):
                allocated, net, peak, rise = row.allocated, row.net, row.peak, row.rise
                reserved = row.reserved_peak
                if closed := self._memory[row.owner, row.id].get(device):  # and it is running again
                    allocated, net = allocated + closed.allocated, net + closed.net
                    peak, rise = max(peak, closed.peak), max(rise, closed.rise)
                    reserved = max(reserved, closed.reserved_peak or 0)
                figures = Memory(max(allocated, 0), net, peak, rise, reserved if row.device else None)
                self._memory[row.owner, row.id][device] = figures

    def ns(self, ticks: float) -> int:
        return round(ticks * self.ns_per_tick) if ticks > 0 else 0

    def ns_column(self, ticks: Column) -> Column:
        return np.maximum(ticks * self.ns_per_tick + 0.5, 0).astype(np.int64)

    def memory(self, owner: Owner, id: int) -> dict[str, Memory]:
        return self._memory.get((owner, id), {})

    def used_memory(self, owner: Owner, id: int) -> bool:
        return any(found.allocated or found.net or found.rise for found in self.memory(owner, id).values())

    def thread_name(self, root: int) -> str:
        return self._thread_names.get(root, f"thread {root}")

    def last_line(self) -> int:
        """The id of the first thread's innermost traced line, or the next thread's, or else the sampler's."""
        running = self.log.rows("open_lines")
        innermost = [line.id for line in running if line.thread == running[0].thread][-1:]
        return int(innermost[0] if innermost else self.summary.last_line)

    def place(self, line_id: int) -> tuple[str, int] | tuple[None, None]:
        """The file and line number."""
        if not line_id:
            return None, None
        return self.sources[self.source_of(line_id) - 1].path, int(self.log["lines"]["number"][line_id - 1])

    def source_of(self, line_id: int) -> int:
        function = int(self.log["lines"]["function"][line_id - 1])
        return int(self.log["functions"]["source"][function - 1])

    def source_lines(self, source_id: int) -> list[str]:
        source = self.sources[source_id - 1]
        content = self._texts.of(source) if source.found else None
        return [] if content is None else _lines_of(content)


def read_stats(
    row: Any, prefix: str, unit: str, scale: float = 1, weight: float | None = None
) -> Stats | None:
    """From the columns PREFIX_samples, PREFIX_sum and so on."""
    if not (samples := getattr(row, f"{prefix}_samples")):
        return None
    total, low, high, squares = (
        getattr(row, f"{prefix}_{name}") for name in ("sum", "min", "max", "squares")
    )
    return Stats(samples, total * scale, low * scale, high * scale, squares * scale**2, unit, weight)


@lru_cache(maxsize=256)  # the processes of a job run the same files
def _lines_of(content: bytes) -> list[str]:
    """Decoded and split as the compiler does: a form feed, for one, does not end a line."""
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(content).readline)
        text = content.decode(encoding, "replace")
    except (SyntaxError, LookupError):
        text = content.decode("utf-8-sig", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")

"""GPU memory. The allocator's events reach the tracker natively; this adds what only torch can tell.

It only reads statistics: it never starts CUDA, synchronises, empties the cache or resets a peak.

An allocator without events is polled between lines when traced, which gives no split by use.
"""

from __future__ import annotations

from proflens.base import notices
from proflens.recorder import _native, imports, interruptions
from proflens.recorder.probes import BaseProbe, device_name
from proflens.recorder.settings import Settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder.context import Context

_SUMMARY = (
    *("allocated_bytes", "active_bytes", "requested_bytes", "reserved_bytes", "inactive_split_bytes"),
    *("allocation", "active", "segment", "inactive_split"),
)
_COUNTS = ("num_ooms", "num_alloc_retries")


class Probe(BaseProbe):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._torch: Any = None
        self._polls = False
        self._sampled = Settings(context.request).sampled_memory  # then no event comes between lines
        self._events_before = 0
        self._last: dict[int, dict[str, int]] = {}  # each device's `allocated_bytes` at the last poll
        imports.when_imported("torch", self._attach)

    def _attach(self, torch: Any) -> None:
        self._torch = torch
        try:
            if not torch.backends.cuda.is_built():
                return
            status = _native.status()
            hooked, self._events_before = status["gpu_allocator_slots"] > 0, status["gpu_allocator_events"]
            self._polls = not hooked or torch.cuda.get_allocator_backend() != "native"
            for index, stats in self._statistics().items():
                self._last[index] = allocated = stats["allocated_bytes"]["all"]
                reserved = stats["reserved_bytes"]["all"]["current"]
                self.context.session.report_gpu(index, 0, allocated["current"], reserved, 0)
        except Exception as error:
            interruptions.pass_on(error)
            self._give_up(error)
        if self._polls and self._sampled:
            self.context.set_metadata(gpu_peak_only=True)
        elif self._polls:
            self.context.session.poll_with(self._poll)

    def _statistics(self) -> dict[int, dict[str, Any]]:
        """Of the devices that the program has used."""
        cuda = self._torch.cuda
        if not cuda.is_initialized():
            return {}
        found = {index: cuda.memory_stats_as_nested_dict(index) for index in range(cuda.device_count())}
        return {
            index: stats for index, stats in found.items() if stats and stats["reserved_bytes"]["all"]["peak"]
        }

    def _poll(self) -> None:
        if _native.gpu_is_capturing():  # asking the pool would break it; the next poll makes up for it
            return
        try:
            statistics = self._statistics()
        except Exception as error:
            interruptions.pass_on(error)
            self._give_up(error)
            return
        for index, stats in statistics.items():
            now, last = stats["allocated_bytes"]["all"], self._last.get(index, {})
            if now != last:
                self._replay(index, last, now, stats["reserved_bytes"]["all"]["current"])
            self._last[index] = now

    def _replay(self, index: int, last: dict[str, int], now: dict[str, int], reserved: int) -> None:
        """Reports the fewest events that explain the change. Only a new record shows a peak inside a line."""
        start, end = last.get("current", 0), now["current"]
        top = max(start, end, now["peak"] if now["peak"] > last.get("peak", 0) else 0)
        unexplained = now["allocated"] - last.get("allocated", 0) - (top - start)
        report = self.context.session.report_gpu
        report(index, top - start, top, reserved, max(unexplained, 0))
        report(index, end - top, end, reserved, 0)

    def _give_up(self, error: Exception) -> None:
        self._polls = False
        self.context.session.poll_with(None)
        self.context.notice(notices.GPU_STATISTICS_UNREADABLE(error=error))

    def before_stop(self) -> None:
        if self._polls and self._sampled:
            self._poll()

    def stop(self) -> None:
        self.abandon()
        try:
            statistics = self._statistics() if self._torch else {}
            self.context.add_rows("devices", [self._device_row(index) for index in statistics])
            rows = [row for index, stats in statistics.items() for row in _summary_rows(index, stats)]
            self.context.add_rows("allocator_stats", rows)
        except Exception as error:
            interruptions.pass_on(error)
            self._give_up(error)
            return
        if statistics and self._polls:
            self.context.notice(
                notices.GPU_MEMORY_WITHOUT_LINES() if self._sampled else notices.GPU_MEMORY_POLLED()
            )
        if not self._polls and self._missed_events(statistics):
            self.context.notice(notices.GPU_ALLOCATOR_SILENT())
        if not statistics and "gpu_memory" in self.context.request.asked:
            self.context.set_metadata(without_gpu=notices.NO_GPU_MEMORY(reason=self._why_no_gpu()))

    def _missed_events(self, statistics: dict[int, dict[str, Any]]) -> bool:
        return _native.status()["gpu_allocator_events"] == self._events_before and any(
            stats["allocated_bytes"]["all"]["allocated"] > self._last.get(index, {}).get("allocated", 0)
            for index, stats in statistics.items()
        )

    def abandon(self) -> None:
        imports.stop_waiting("torch", self._attach)
        self.context.session.poll_with(None)

    def _device_row(self, index: int) -> dict[str, Any]:
        properties = self._torch.cuda.get_device_properties(index)
        return {"device": device_name(index), "name": properties.name, "capacity": properties.total_memory}

    def _why_no_gpu(self) -> str:
        if self._torch is None:
            return "the program did not import torch"
        if not self._torch.backends.cuda.is_built():
            return "this torch is built without CUDA"
        if self._torch.cuda.is_initialized():
            return "the program took nothing from torch's caching allocator"
        return "the program used no CUDA device"


def _summary_rows(index: int, stats: dict[str, Any]) -> list[dict[str, Any]]:
    if stats["allocated_bytes"]["all"]["allocated"]:
        rows = [{"name": name, **stats[name]["all"]} for name in _SUMMARY if name in stats]
        rows += [{"name": name, "current": stats[name]} for name in _COUNTS if name in stats]
    else:  # cudaMallocAsync knows only two levels, and leaves all else at 0
        levels = {name: stats[name]["all"] for name in ("allocated_bytes", "reserved_bytes")}
        rows = [{"name": name, "current": of["current"], "peak": of["peak"]} for name, of in levels.items()]
    return [row | {"device": device_name(index)} for row in rows]

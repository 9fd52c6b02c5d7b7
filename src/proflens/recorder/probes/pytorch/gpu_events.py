"""GPU time of modules and ranges, from CUDA events that are read only once they have happened.

Nothing here waits for the device while the program runs. The time between two events is the stream's, so it
includes the gaps in which the GPU waited for the host.

That includes the gaps which our own work leaves, most at a model's first call. Work on a side stream counts
only once the current stream waits for it.
"""

from __future__ import annotations

from _thread import allocate_lock
from collections import defaultdict, deque
from posix import getpid
from typing import TYPE_CHECKING, Any, NamedTuple

from proflens.base import notices
from proflens.recorder import _native

if TYPE_CHECKING:
    from proflens.recorder.context import Context

_BATCH = 64  # intervals between two looks at the queue
_MOST_PENDING = 100_000
_PATIENCE = 10.0  # seconds, at the end of a recording


def card_of(device: str | None) -> int | None:
    return int(device[5:]) if device and device.startswith("cuda:") else None


def cards_in_use(torch: Any) -> list[int]:
    """An event on any other would start CUDA there."""
    if not torch.cuda.is_initialized():
        return []
    return list(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))


def card_in_use(torch: Any) -> int | None:
    """The current one, or else the first in use."""
    if not torch.cuda.is_initialized():
        return None
    current: int = torch.cuda.current_device()
    return current if torch._C._cuda_hasPrimaryContext(current) else next(iter(cards_in_use(torch)), None)


def is_capturing(torch: Any) -> bool:
    """A query from any thread breaks the capture of a CUDA graph. torch knows only of this thread's."""
    return bool(_native.gpu_is_capturing() or torch.cuda.is_current_stream_capturing())


class _Stamp(NamedTuple):
    event: Any
    card: int


class _Interval(NamedTuple):
    start: _Stamp
    end: _Stamp
    totals: dict[int, int]
    node: int
    shares_end: bool  # the next interval begins with it


class EventTimer:
    def __init__(self, torch: Any) -> None:
        self._torch, self._cuda, self._pid = torch, torch.cuda, getpid()
        self._module_ns: dict[int, int] = {}
        self._range_ns: dict[int, int] = {}
        self._pools: defaultdict[int, list[Any]] = defaultdict(list)
        self._running: dict[int, tuple[_Stamp, int]] = {}  # each thread's module
        self._open_ranges: dict[int, list[_Stamp | None]] = {}
        self._pending: deque[_Interval] = deque()
        self._resolving = allocate_lock()
        self._added = self._skipped = 0
        self._range_missed_start = False

    def move(self, thread: int, node: int, device: str | None) -> None:
        """The thread now works for `node`: 0 is a backward pass outside modules, and -1 nothing."""
        start, earlier = self._running.pop(thread, (None, -1))
        card = card_of(device) if node else start.card if start else None
        end = self._stamp(start.card) if start else None
        goes_on = end is not None and end.card == card
        if start and end:
            self._add(_Interval(start, end, self._module_ns, earlier, goes_on))
        if card is not None and (begun := end if goes_on else self._stamp(card)):
            self._running[thread] = begun, node

    def open_range(self, identity: int) -> None:
        card = card_in_use(self._torch)
        self._open_ranges.setdefault(identity, []).append(None if card is None else self._stamp(card))

    def close_range(self, identity: int, node: int) -> None:
        starts = self._open_ranges.get(identity)
        start = starts.pop() if starts else None
        if not starts:
            self._open_ranges.pop(identity, None)
        self._range_missed_start |= not start and not self._skipped and card_in_use(self._torch) is not None
        if start and (end := self._stamp(start.card)):
            self._add(_Interval(start, end, self._range_ns, node, False))

    def _stamp(self, card: int) -> _Stamp | None:
        if self._cuda.is_current_stream_capturing() or len(self._pending) >= _MOST_PENDING:
            self._skipped += 1
            self._resolve()
            return None
        pool = self._pools[card]
        event = pool.pop() if pool else self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(card))
        return _Stamp(event, card)

    def _add(self, interval: _Interval) -> None:
        self._pending.append(interval)
        self._added += 1
        if self._added >= _BATCH:
            self._resolve()

    def _resolve(self) -> None:
        self._added, pending = 0, self._pending
        if not pending or is_capturing(self._torch) or not self._resolving.acquire(False):
            return
        try:
            while pending and pending[0].end.event.query() and pending[0].start.event.query():
                start, end, totals, node, shares_end = pending.popleft()
                elapsed = round(start.event.elapsed_time(end.event) * 1e6)
                totals[node] = totals.get(node, 0) + max(elapsed, 0)
                self._pools[start.card] += [start.event] if shares_end else [start.event, end.event]
        finally:
            self._resolving.release()

    def wait(self) -> bool:
        """For the work that is queued now, on every stream of every card; False if that takes too long."""
        cards = cards_in_use(self._torch)
        if cards and (is_capturing(self._torch) or not _native.wait_for_gpus(cards, _PATIENCE)):
            return False
        self._resolve()
        return not self._pending

    def stop(self) -> None:
        if getpid() != self._pid:  # destroying an event calls CUDA, which aborts a forked child
            _native.keep_for_ever(self)

    def publish(self, context: Context) -> None:
        self._resolve()
        context.set_metadata(module_gpu=self._module_ns)
        context.set_metadata(range_gpu=self._range_ns)
        if self._skipped:
            context.notice(notices.GPU_EVENTS_SKIPPED())
        if self._range_missed_start:
            context.notice(notices.RANGE_BEFORE_GPU())

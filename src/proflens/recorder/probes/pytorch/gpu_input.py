"""How much of the host's wait for input leaves the GPU without work.

A host that runs ahead loads the next batch while the GPU computes, which costs nothing. An event on each side
of the wait tells: the stream's time between the two is the part that it had nothing to do.
"""

from __future__ import annotations

from collections import deque
from posix import getpid
from typing import TYPE_CHECKING, Any

from proflens.recorder import _native
from proflens.recorder.probes.pytorch.gpu_events import card_in_use, is_capturing

if TYPE_CHECKING:
    from proflens.recorder.context import Context

_PAUSE = 0.02  # seconds from one timed wait to the next, which keeps their cost under 0.5%
_MOST_PENDING = 64


class InputTimer:
    def __init__(self, torch: Any, watch: _native.TorchWatch) -> None:
        self._torch, self._watch, self._pid = torch, watch, getpid()
        self._due = 0.0
        self._begun: tuple[Any, Any, float] | None = None  # the event, its stream, and the host's time
        self._pending: deque[tuple[Any, Any, float]] = deque()  # both events, and the host's seconds
        self._waited = self._idle = 0.0

    def fetch_begins(self) -> None:
        card = card_in_use(self._torch)
        if card is not None and not is_capturing(self._torch):
            stream = self._torch.cuda.current_stream(card)
            self._begun = self._record(stream), stream, _native.monotonic()

    def fetch_ends(self) -> None:
        begun, self._begun, now = self._begun, None, _native.monotonic()
        if begun and not is_capturing(self._torch):
            start, stream, began = begun
            self._pending.append((start, self._record(stream), now - began))
        if now >= self._due and self._torch.cuda.is_initialized():
            self._due = now + _PAUSE
            self._resolve()
            if len(self._pending) < _MOST_PENDING:
                self._watch.announce_next_fetch()

    def _record(self, stream: Any) -> Any:
        event = self._torch.cuda.Event(enable_timing=True)
        event.record(stream)
        return event

    def _resolve(self) -> None:
        while self._pending and not is_capturing(self._torch) and self._pending[0][1].query():
            start, end, waited = self._pending.popleft()
            self._waited += waited
            self._idle += min(start.elapsed_time(end) / 1000, waited)

    def publish(self, context: Context) -> None:
        self._resolve()
        if self._waited:
            row = {"waited_ns": round(self._waited * 1e9), "idle_ns": round(self._idle * 1e9)}
            context.add_rows("gpu_input_waits", [row])

    def stop(self) -> None:
        if getpid() != self._pid:  # destroying an event calls CUDA, which aborts a forked child
            _native.keep_for_ever(self)

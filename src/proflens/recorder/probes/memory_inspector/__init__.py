"""Looks at the program's variables, to name the blocks at the peak, prove savings and trace growth.

The native Lookout decides when. Nothing of the program's is kept from one call to the next, only text
and numbers, and the code that looks is loaded only once a program has large blocks or grows.
"""

from __future__ import annotations

import sys

from proflens.base import notices
from proflens.recorder.probes import BaseProbe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from proflens.recorder.context import Context
    from proflens.recorder.probes.memory_inspector.growth import GrowthTracer
    from proflens.recorder.probes.memory_inspector.peak import PeakLooks


class Probe(BaseProbe):
    """The Lookout calls `look`, `suspect` and `watch`. True says that the time went into loading code."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._peak: PeakLooks | None = None
        self._growth: GrowthTracer | None = None
        context.session.look_with(self)

    def look(self) -> bool:
        loads = self._peak is None
        self._guarded(lambda: self._peak_looks().look())
        return loads

    def suspect(self, loop: int) -> bool:
        loads = self._growth is None
        self._guarded(lambda: self._growth_tracer().suspect(loop))
        return loads

    def watch(self, line: int, small_level: int) -> None:
        self._guarded(lambda: self._growth_tracer().watch(line, small_level))

    def _peak_looks(self) -> PeakLooks:
        if self._peak is None:
            from proflens.recorder.probes.memory_inspector.peak import PeakLooks

            self._peak = PeakLooks(self.context)
        return self._peak

    def _growth_tracer(self) -> GrowthTracer:
        if self._growth is None:
            from proflens.recorder.probes.memory_inspector.growth import GrowthTracer

            self._growth = GrowthTracer(self.context)
        return self._growth

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except (RecursionError, MemoryError):  # the program is at a limit; the next look may succeed
            return
        except Exception as error:
            if _came_from_signal_handler(error):
                raise
            self.context.session.look_with(None)
            self._peak = self._growth = None
            self.context.notice(notices.INSPECTION_FAILED(error=error))

    def stop(self) -> None:
        self.abandon()
        for part in (self._peak, self._growth):
            if part:
                self._guarded(part.report)

    def abandon(self) -> None:
        self.context.session.look_with(None)


def _came_from_signal_handler(error: Exception) -> bool:
    signals = sys.modules["_signal"]
    handlers = (signals.getsignal(number) for number in range(1, signals.NSIG))
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_code not in codes:
        traceback = traceback.tb_next
    return traceback is not None

"""The part of looking at the program's variables that needs Python: searching for what holds a block.

The native InspectionScheduler decides when, and calls `name`, `suspect` and `watch` on a helper thread. They
may import nothing there, and keep nothing of the program's from one call to the next, only text and numbers.
"""

from __future__ import annotations

from proflens.base import notices
from proflens.recorder import _native, imports
from proflens.recorder.probes import BaseProbe, device_name
from proflens.recorder.probes.memory_inspector import arrow_layout, growth, names, tensor_layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from proflens.recorder.context import Context


class Probe(BaseProbe):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._growth: growth.GrowthTracer | None = growth.GrowthTracer(context)
        context.session.look_with(self)
        imports.when_imported("torch", self._learn_torch)
        imports.when_imported("pyarrow.lib", self._learn_arrow)

    def _learn_arrow(self, arrow: Any) -> None:
        if not (_native.hook_arrow_pools() and arrow_layout.learn(arrow)):
            self.context.notice(notices.UNKNOWN_ARROW())

    def _learn_torch(self, torch: Any) -> None:
        if hasattr(torch, "_C") and not (tensor_layout.is_understood or tensor_layout.learn(torch)):
            self.context.notice(notices.NO_TENSOR_SAVINGS())

    def name(self, sizes: dict[int, int]) -> None:
        self._guarded(lambda _: names.name_by_search(self.context.session, sizes))

    def suspect(self, loop: int, frame: int) -> None:
        self._guarded(lambda tracer: tracer.suspect(loop, frame))

    def watch(self, line: int, small_level: int) -> None:
        self._guarded(lambda tracer: tracer.watch(line, small_level))

    def _guarded(self, action: Callable[[growth.GrowthTracer], None]) -> None:
        try:
            if self._growth:
                action(self._growth)
        except (RecursionError, MemoryError):  # the program is at a limit; the next search may succeed
            return
        except Exception as error:
            if type(error) is RuntimeError and str(error).endswith("during iteration"):
                return  # another thread has changed a container
            self._growth = None
            self.context.notice(notices.INSPECTION_FAILED(error=error))

    def stop(self) -> None:
        highs = [
            {"device": device_name(gpu), "bytes": level, "file": file, "line": line, "owned": owned}
            for gpu, level, (file, line), owned in self.context.session.finish_looks()
        ]
        self.abandon()
        self.context.add_rows("highs", highs)
        if self._growth:
            self._growth.report()

    def abandon(self) -> None:
        imports.stop_waiting("torch", self._learn_torch)
        imports.stop_waiting("pyarrow.lib", self._learn_arrow)
        self.context.session.look_with(None)

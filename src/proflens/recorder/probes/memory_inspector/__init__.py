"""The part of looking at the program's variables that needs Python: searching for what holds a block.

The native InspectionScheduler decides when, and calls the probe's methods on a helper thread. They
may import nothing there, and keep nothing of the program's from one call to the next, only text and numbers.
"""

from __future__ import annotations

from proflens.base import notices
from proflens.recorder import _native, imports
from proflens.recorder.probes import BaseProbe, device_name
from proflens.recorder.probes.memory_inspector import (
    arrow_layout,
    garbage,
    growth,
    names,
    survey,
    tensor_layout,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from proflens.recorder.context import Context


class Probe(BaseProbe):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._garbage = garbage.GarbageFinder(context)
        self._growth = growth.GrowthTracer(context, self._garbage)
        self._namer, self._survey = names.Namer(context), survey.Survey(context)
        self._failed: set[Callable[..., None]] = set()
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
        self._guarded(self._namer.name, sizes)

    def find_garbage(self) -> bool:
        before = self._garbage.most
        self._guarded(self._garbage.look)
        return self._garbage.most > before

    def survey(self, at_high: bool) -> None:
        self._guarded(self._survey.take, at_high=at_high)

    def suspect(self, loop: int, frame: int) -> None:
        self._guarded(self._growth.suspect, loop, frame)

    def watch(self, line: int, small_level: int) -> None:
        self._guarded(self._growth.watch, line, small_level)

    def _guarded(self, action: Callable[..., None], *arguments: object, **options: object) -> None:
        try:
            if action not in self._failed:
                action(*arguments, **options)
        except (RecursionError, MemoryError):  # the program is at a limit; the next search may succeed
            return
        except Exception as error:
            if type(error) is RuntimeError and str(error).endswith("during iteration"):
                return  # another thread has changed a container
            self._failed.add(action)
            self.context.notice(notices.INSPECTION_FAILED(error_type=type(error).__name__))

    def stop(self) -> None:
        highs = [
            {"device": device_name(gpu), "bytes": level, "file": file, "line": line, "owned": owned}
            for gpu, level, (file, line), owned in self.context.session.finish_looks()
        ]
        self.abandon()
        self.context.add_rows("highs", highs)
        if self._growth.suspect not in self._failed:
            self._growth.report()

    def abandon(self) -> None:
        imports.stop_waiting("torch", self._learn_torch)
        imports.stop_waiting("pyarrow.lib", self._learn_arrow)
        self.context.session.look_with(None)

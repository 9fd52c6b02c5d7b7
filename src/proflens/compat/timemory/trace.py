"""`trace`: an entry for each source line. Calling this module makes a `Tracer` too."""

import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from proflens.compat.timemory._components import WALL_CLOCK, names_in
from proflens.compat.timemory._config import Config
from proflens.compat.timemory._recording import recording
from proflens.compat.timemory._scopes import Closer, Invocation, Nothing, Runner
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._tracing import tracing
from proflens.compat.timemory._warn import unsupported, unsupported_options

__all__ = ["Config", "FakeTracer", "Tracer", "config", "notrace", "trace"]

config = Config(with_places=True)


class Tracer(Runner):
    """Times the lines of the user's functions that are entered while it is open."""

    def __init__(self, components: object = (), **options: object) -> None:
        super().__init__()
        self._components = components
        unsupported_options("trace", (name for name, value in options.items() if value or name != "debug"))

    def _opener(self, place: FrameType | Invocation) -> Callable[[], Closer]:
        return self._open

    def _open(self) -> Closer:
        for name in names_in(self._components, settings.trace_components or settings.global_components):
            if name != WALL_CLOCK:
                unsupported(f"{name} on single lines")
        recording.has_news = True
        tracing.enter()
        return tracing.leave


class _CallableModule(ModuleType):
    """`timemory.trace` names both this module and the class."""

    def __call__(self, *args: Any, **kwargs: Any) -> Tracer:
        return Tracer(*args, **kwargs)


trace = Tracer
notrace = FakeTracer = Nothing
sys.modules[__name__].__class__ = _CallableModule

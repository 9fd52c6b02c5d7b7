"""`profile`: an entry for each Python function that is called."""

from collections.abc import Callable
from types import FrameType
from typing import ClassVar

from proflens.compat.timemory._components import WALL_CLOCK, names_in
from proflens.compat.timemory._config import Config
from proflens.compat.timemory._recording import Block, recording
from proflens.compat.timemory._scopes import Closer, Invocation, Nothing, Runner, do_nothing
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import unsupported_options

__all__ = ["Config", "FakeProfiler", "Profiler", "config", "noprofile", "profile"]

config = Config(with_places=False)


class Profiler(Runner):
    """Blocks nest, and the innermost one's scope applies. A `key` makes the block itself an entry.

    Without components it measures what the block around it does, or else `wall_clock`. Components do not
    carry over to later blocks. An exception closes a block, and is not printed.
    """

    _condition: ClassVar[Callable[[], bool] | None] = None

    def __init__(
        self,
        components: object = (),
        flat: bool = False,
        timeline: bool = False,
        *,
        key: str = "",
        **options: object,
    ) -> None:
        super().__init__()
        self._components, self._flat, self._timeline, self._key = components, flat, timeline, key
        unsupported_options("profile", (name for name, value in options.items() if value or name != "debug"))

    @staticmethod
    def condition(predicate: Callable[[], bool] | None) -> None:
        """From now on, a block records only if this returns True when it is entered."""
        Profiler._condition = predicate

    def _opener(self, place: FrameType | Invocation) -> Callable[[], Closer]:
        return self._open

    def _open(self) -> Closer:
        if Profiler._condition and not Profiler._condition():
            return do_nothing
        names = names_in(self._components, settings.profiler_components or settings.global_components)
        with recording.lock:
            names = names or (recording.blocks[-1].components if recording.blocks else (WALL_CLOCK,))
            block = Block(names, bool(self._flat), bool(self._timeline), bool(config.trace_c))
            recording.enter(block)
            region = recording.open(str(self._key), names) if self._key else None

        def close() -> None:
            if region:
                recording.close(region)
            recording.leave(block)

        return close


profile = Profiler
noprofile = FakeProfiler = Nothing

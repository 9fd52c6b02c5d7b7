"""What all of timemory's blocks share: each is a context manager, a decorator, and has start and stop."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, TypeVar, cast

from proflens.compat.timemory._recording import can_record
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import warn_once
from proflens.recorder import extension
from proflens.recorder.extension import native

if not extension.load_error():
    from proflens.annotations.nvtx_bridge import running_task
    from proflens.annotations.wrappers import wrap

_Function = TypeVar("_Function", bound=Callable[..., Any])
Closer = Callable[[], None]


class Invocation(NamedTuple):
    """A call of a decorated function."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Measurement:
    def __init__(self) -> None:
        self._closers: dict[tuple[int, int], list[Closer]] = defaultdict(list)  # by thread and task

    def _opener(self, place: FrameType | Invocation) -> Callable[[], Closer]:
        """What begins a measurement there, and in turn returns what ends it. It must not keep `place`."""
        raise NotImplementedError

    def start(self) -> int:
        """Returns how often it is now open."""
        return self._start(sys._getframe(1))

    def stop(self) -> int:
        """Returns how often it is still open."""
        closers = self._closers
        if not closers:
            warn_once(f"{type(self).__name__}.stop() found nothing open, and did nothing")
            return 0
        owner = _owner() if _owner() in closers else next(reversed(closers))
        close = closers[owner].pop()
        if not closers[owner]:
            del closers[owner]
        native.call_unrecorded(close)
        return self._depth()

    def __enter__(self) -> None:
        self._start(sys._getframe(1))

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __call__(self, function: _Function) -> _Function:
        if not can_record():
            return function
        if isinstance(function, staticmethod | classmethod):
            return cast(_Function, type(function)(self(function.__func__)))

        def opener(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Scope:
            return _Scope(native.call_unrecorded(lambda: self._opener(Invocation(function, args, kwargs))))

        return cast(_Function, native.call_unrecorded(wrap, function, opener))

    def _start(self, frame: FrameType) -> int:
        self._closers[_owner()].append(_begin(native.call_unrecorded(self._opener, frame)))
        return self._depth()

    def _depth(self) -> int:
        return sum(map(len, list(self._closers.values())))


class _Scope:
    def __init__(self, opener: Callable[[], Closer]) -> None:
        self._opener = opener

    def __enter__(self) -> None:
        self._close = _begin(self._opener)

    def __exit__(self, *exception: object) -> None:
        native.call_unrecorded(self._close)

    def _resumed(self) -> _Scope:
        return self


class Nothing(Measurement):
    """Takes any arguments, and measures nothing. It does not pause a running profiler."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def _opener(self, place: FrameType | Invocation) -> Callable[[], Closer]:
        return lambda: do_nothing

    def __call__(self, function: _Function) -> _Function:
        return function


class Runner(Measurement):
    """Adds cProfile's ways of running code."""

    def run(self, cmd: str) -> Runner:
        namespace = vars(sys.modules["__main__"])
        return self.runctx(cmd, namespace, namespace)

    def runctx(self, cmd: str, globals: dict[str, Any], locals: dict[str, Any]) -> Runner:
        with self:
            exec(cmd, globals, locals)
        return self

    def runcall(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self:
            return function(*args, **kwargs)


def do_nothing() -> None:
    pass


def _begin(opener: Callable[[], Closer]) -> Closer:
    return native.call_unrecorded(opener) if settings.enabled and can_record() else do_nothing


def _owner() -> tuple[int, int]:
    return threading.get_ident(), 0 if extension.load_error() else id(native.call_unrecorded(running_task))

"""Keeping apart threads that start, steer and stop recordings, where no GIL does."""

from __future__ import annotations

import _thread
import os

from proflens.base.measures import FREE_THREADED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    T = TypeVar("T")

_lock = _thread.RLock()


def exclusive(function: Callable[P, T]) -> Callable[P, T]:
    if not FREE_THREADED:
        return function

    def locked(*arguments: P.args, **keywords: P.kwargs) -> T:
        with _lock:
            return function(*arguments, **keywords)

    for name in ("__module__", "__name__", "__qualname__"):  # for pickle; `functools` is not loaded yet
        setattr(locked, name, getattr(function, name))
    return locked


def _renew_lock() -> None:
    global _lock
    _lock = _thread.RLock()


if FREE_THREADED and hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)

"""`function_wrappers`: calls into MPI, NCCL, OpenMP and malloc, recorded under the open region."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import Self

from proflens.base.errors import ProflensError
from proflens.compat.timemory._recording import recording

__all__ = ["function_wrappers"]

_LIBRARIES = {
    **dict.fromkeys(("mpi", "mpip"), "mpi"),
    **dict.fromkeys(("nccl", "ncclp"), "nccl"),
    **dict.fromkeys(("openmp", "ompt"), "openmp"),
    **dict.fromkeys(("malloc", "mallocp", "memory"), "malloc"),
}


class _UnknownName(ProflensError, RuntimeError):
    """timemory raises a RuntimeError."""


class function_wrappers(ContextDecorator):
    """A decorator, a context manager, or `start` and `stop`. A positional name beats the same keyword.

    It records on its own, outside any `profile`. MPI calls and OpenMP regions are entries of `wall_clock`;
    bytes are in `mpi_comm_data`, `nccl_comm_data` and `malloc_gotcha`.
    """

    def __init__(self, *names: str, **flags: object) -> None:
        chosen = [_library(name) for name in names]
        chosen += [library for name, on in flags.items() if (library := _library(name)) and on]
        self._libraries = frozenset(chosen)
        self._depth = 0  # a decorated function may recurse, or run in several threads

    def start(self) -> None:
        if not self.is_running():
            self.__enter__()

    def stop(self) -> None:
        while self._depth:
            self.__exit__()

    def is_running(self) -> bool:
        return self._depth > 0 and self._libraries in recording.wrapped

    def __enter__(self) -> Self:
        with recording.lock:
            self._depth += 1
            recording.wrap(self._libraries)
        return self

    def __exit__(self, *exception: object) -> None:
        with recording.lock:
            if self._depth:
                self._depth -= 1
                recording.unwrap(self._libraries)


def _library(name: object) -> str:
    try:
        return _LIBRARIES[str(name).lower()]
    except KeyError:
        raise _UnknownName(f"cannot wrap {name!r}; choose from {', '.join(_LIBRARIES)}") from None

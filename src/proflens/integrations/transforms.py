"""Steps for a chain of transforms that open, close or mark a range, and return their input untouched.

MONAI's caching datasets run a chain's leading deterministic steps once. They take `RangePush`, `RangePop`
and `Mark` for such steps, and stop caching at the `Rand` forms, which therefore run on every fetch.

An exception between a push and its pop leaves the range open, which `Range("io")(Compose([...]))` avoids.
"""

from __future__ import annotations

import warnings
from contextvars import ContextVar
from typing import Any, TypeVar

from proflens import Range, mark
from proflens.base import notices
from proflens.base.errors import exact_text
from proflens.recorder import imports
from proflens.recorder.metadata import notify_all

__all__ = ["Mark", "RandMark", "RandRangePop", "RandRangePush", "RangePop", "RangePush"]

_Data = TypeVar("_Data")

_pushed: ContextVar[tuple[Range, ...]] = ContextVar("pushed", default=())  # each thread and task has its own


class _Named:
    def __init__(self, msg: str) -> None:
        self.msg = exact_text(msg, f"the name of a {type(self).__name__}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.msg!r})"


class _Push(_Named):
    depth: int | None = None

    def __call__(self, data: _Data) -> _Data:
        outer, opened = _pushed.get(), Range(self.msg)
        self.depth = len(outer)
        _pushed.set((*outer, opened))
        opened.start()
        return data


class _Pop:
    def __call__(self, data: _Data) -> _Data:
        if pushed := _pushed.get():
            _pushed.set(pushed[:-1])
            pushed[-1].stop()
        else:
            sentence = notices.RANGE_POP_UNMATCHED()
            notify_all(sentence)
            warnings.warn(f"proflens: {sentence}", stacklevel=2)
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _Mark(_Named):
    def __call__(self, data: _Data) -> _Data:
        mark(self.msg)
        return data


class RangePush(_Push):
    """Opens a range. `depth` is the number of pushed ranges that were open around it."""


class RangePop(_Pop):
    """Closes the innermost range that a `RangePush` opened."""


class Mark(_Mark):
    """Notes an instant."""


class RandRangePush(_Push):
    """A `RangePush` that is never cached."""


class RandRangePop(_Pop):
    """A `RangePop` that is never cached."""


class RandMark(_Mark):
    """A `Mark` that is never cached."""


def _introduce_to_monai(module: Any) -> None:
    """Its caching stops at the first step that is not a `Transform`."""
    register = getattr(getattr(module, "Transform", None), "register", None)
    for step in (RangePush, RangePop, Mark) if register else ():
        register(step)  # type: ignore[misc]


imports.when_imported("monai.transforms.transform", _introduce_to_monai)

"""`Range` and `mark`. Opening and closing are native; the type calls the functions here for all else."""

from __future__ import annotations

import os

from proflens.annotations.arguments import checked, settings_of
from proflens.annotations.marks import forward_to, mark
from proflens.base.errors import ProflensError
from proflens.recorder import _native, imports
from proflens.recorder._native import Range

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

__all__ = ["Range", "mark"]

_unnamed_contexts = 0


def check_arguments(arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> tuple[Any, ...]:
    """The name, the settings and the native set of metrics."""
    return _native.call_unrecorded(lambda: checked(*arguments, **keywords or {}))


def name_context() -> str:
    global _unnamed_contexts
    _unnamed_contexts += 1
    return f"context_{_unnamed_contexts}"


def refuse_stop(name: str | None) -> NoReturn:
    raise ProflensError(f"cannot stop Range({name!r}): it is not open; call start() first")


def annotate(range_: Range, target: object) -> object:
    return _native.call_unrecorded(_annotate, range_, target)


def _annotate(range_: Range, target: object) -> object:
    from proflens.annotations.annotation import annotated

    return annotated(range_, target)


def reduce(range_: Range) -> tuple[Any, ...]:
    return _restore, (type(range_), range_.name, *settings_of(range_)), getattr(range_, "__dict__", None)


def _restore(kind: type[Range], *arguments: Any) -> Range:
    restored = Range.__new__(kind)
    Range.__init__(restored, *arguments[:-1], metrics=arguments[-1])
    return restored


def _teach_dynamo(_: object) -> None:
    from proflens.annotations import compiled

    compiled.register()


def _connect() -> None:
    if os.environ.get("NVTX_INJECTION64_PATH"):  # how every NVTX tool attaches
        from proflens.annotations import nvtx_bridge

        forward_to(nvtx_bridge.connect())
    imports.when_imported("torch._dynamo", _teach_dynamo)


_native.call_unrecorded(_connect)

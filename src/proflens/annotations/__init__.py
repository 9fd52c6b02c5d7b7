"""`Range` and `mark`. Opening and closing are native; the type calls the functions here for all else."""

from __future__ import annotations

import os

from proflens.base.errors import ProflensError, exact_text
from proflens.recorder import _native, components, imports
from proflens.recorder._native import Range

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

__all__ = ["Range", "mark"]

_PLAIN = (None, None, False, ())
_unnamed_contexts = 0
_send_mark: Callable[[str], None] | None = None


def mark(name: str) -> None:
    """Notes an instant: a call without duration in the profile, and a mark in NVTX."""
    name = exact_text(name, "a mark's name")
    _native.mark(name)
    if _send_mark:
        _native.call_unrecorded(_send_mark, name)


def settings_of(range_: Range) -> tuple[Any, ...]:
    """Its `methods`, `append_method_name`, `recursive` and `metrics`."""
    return range_._settings or _PLAIN


def check_arguments(arguments: tuple[Any, ...], keywords: dict[str, Any] | None) -> tuple[Any, ...]:
    """The name, the settings and the native set of metrics."""
    return _native.call_unrecorded(lambda: _checked(*arguments, **keywords or {}))


def _checked(
    name: object = None,
    methods: object = None,
    append_method_name: bool | None = None,
    recursive: bool = False,
    *,
    metrics: object = (),
) -> tuple[Any, ...]:
    if callable(name):
        raise ProflensError("a Range's first argument is its name; write @Range() or Range()(obj)")
    if name is not None:
        name = exact_text(name, "a Range's name")
    if methods is not None:
        listed = methods if isinstance(methods, list | tuple) else [methods]
        methods = tuple(dict.fromkeys(exact_text(method, "each of methods") for method in listed))
    parsed = components.parse(metrics)
    return name, (methods, append_method_name, bool(recursive), tuple(parsed)), components.as_set(parsed)


_checked.__qualname__ = "Range"  # as a wrong argument's TypeError names it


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
    global _send_mark
    if os.environ.get("NVTX_INJECTION64_PATH"):  # how every NVTX tool attaches
        from proflens.annotations import nvtx_bridge

        _send_mark = nvtx_bridge.connect()
    imports.when_imported("torch._dynamo", _teach_dynamo)


_native.call_unrecorded(_connect)

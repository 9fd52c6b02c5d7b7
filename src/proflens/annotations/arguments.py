"""What a Range was made with."""

from __future__ import annotations

from proflens.base.errors import ProflensError, exact_text
from proflens.recorder import components

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder._native import Range

_PLAIN = (None, None, False, ())


def settings_of(range_: Range) -> tuple[Any, ...]:
    """Its `methods`, `append_method_name`, `recursive` and `metrics`."""
    return range_._settings or _PLAIN


def checked(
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


checked.__qualname__ = "Range"  # as a wrong argument's TypeError names it

"""The labels of `marker` and its relatives."""

import inspect
import os
from types import FrameType

from proflens.compat.timemory._scopes import Invocation

MODES = ("defer", "blank", "basic", "full")


def label_of(place: FrameType | Invocation, key: str, add_args: bool, mode: str) -> str:
    if isinstance(place, Invocation):
        name = getattr(place.function, "__name__", type(place.function).__name__)
        code = getattr(place.function, "__code__", None)
        line = code and code.co_firstlineno
    else:
        name, code, line = place.f_code.co_name, place.f_code, place.f_lineno
    arguments = _arguments(place) if add_args else ""
    if mode == "blank" or (mode == "defer" and not isinstance(place, Invocation)):
        return f"{key}{arguments}".strip("/")
    where = f"@{os.path.basename(code.co_filename)}:{line}" if mode == "full" and code else ""
    return f"{name}{arguments}{where}/{key}".strip("/")


def _arguments(place: FrameType | Invocation) -> str:
    if isinstance(place, Invocation):
        try:
            bound = inspect.signature(place.function).bind(*place.args, **place.kwargs)
        except (TypeError, ValueError):  # the call itself will say what is wrong
            return ""
        bound.apply_defaults()
        values = bound.arguments
    else:
        found = inspect.getargvalues(place)
        names = [*found.args, found.varargs, found.keywords]
        values = {name: found.locals[name] for name in names if name and name in found.locals}
    return f"({', '.join(f'{name}={_shown(value)}' for name, value in values.items())})"


def _shown(value: object) -> str:
    try:
        return repr(value)
    except Exception:  # as `self` may be, inside __init__
        return f"<{type(value).__name__}>"

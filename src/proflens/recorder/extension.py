"""The native extension, which may not load here. Annotated code and adapters must then still run.

`native` is the extension, or else an inert stand-in. Neither is loaded before something asks for it.
"""

from __future__ import annotations

import os
import sys

from proflens.base import notices
from proflens.base.errors import ProflensError
from proflens.base.measures import FREE_THREADED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from proflens.recorder import _native as native

    T = TypeVar("T")

__all__ = ["load_error", "native", "require", "usable_by"]

_NATIVE = "proflens.recorder._native"
_load_error: list[str | None] = []  # found once, since a failed import is tried anew each time
_warned: set[str] = set()

# Programs use these as attributes, as in `timemory.component.WallClock`. A test holds them to the real list.
_COMPONENTS = """
    wall_clock monotonic_clock monotonic_raw_clock user_clock system_clock cpu_clock process_cpu_clock
    thread_cpu_clock user_mode_time kernel_mode_time cpu_util process_cpu_util thread_cpu_util peak_rss
    current_peak_rss page_rss virtual_memory num_minor_page_faults num_major_page_faults
    voluntary_context_switch priority_context_switch num_io_in num_io_out read_char written_char read_bytes
    written_bytes network_received network_sent trip_count
"""


def load_error() -> str | None:
    """Loads the extension, and says why if it cannot."""
    if not _load_error:
        try:
            __import__(_NATIVE)
        except ModuleNotFoundError:
            _load_error.append(_why_missing())
        except ImportError as error:
            _load_error.append(f"the extension does not load ({error})")
        else:
            _load_error.append(None)
    return _load_error[0]


def _unmet_need() -> str | None:
    if not sys.platform.startswith("linux"):
        return "Linux"
    if sys.implementation.name != "cpython" or not sys.version_info < (3, 16):
        return "CPython 3.11 to 3.15"
    if FREE_THREADED and sys.version_info < (3, 14):
        return "a Python with a GIL, or a free-threaded one from 3.14 on"
    if os.uname().machine not in ("x86_64", "aarch64") or sys.maxsize < 2**32:
        return "a 64-bit Python on x86-64 or aarch64"
    return "glibc" if "musl" in getattr(sys.implementation, "_multiarch", "") else None


def _why_missing() -> str:
    if need := _unmet_need():
        return f"the recorder needs {need}; here proflens can only open saved profiles"
    return (
        "the recorder was not built for this Python; with a C++ compiler, build it by `pip install .` in a "
        "clone, or by `pip install --force-reinstall --no-deps --no-binary proflens proflens`"
    )


def require() -> None:
    if reason := load_error():
        raise ProflensError(f"cannot record: {reason}")


def usable_by(user: str, *, traces: bool = False) -> bool:
    """If not, says once why `user` measures nothing. A warning could have been made an error."""
    reason = load_error() or (traces and FREE_THREADED and "free-threaded Python cannot be traced")
    if reason and user not in _warned and sys.stderr:
        _warned.add(user)
        print(f"proflens: {notices.NO_EXTENSION(user=user, reason=reason)}", file=sys.stderr)
    return not reason


def _nothing(*arguments: object) -> None:
    pass


class _InertRange:
    def __init__(self, name: str | None = None, *settings: object, **keywords: object) -> None:
        self.name = name

    start = stop = __enter__ = __exit__ = _nothing

    def __call__(self, obj: T) -> T:
        return obj


class _InertAdapter:
    count_children = _nothing

    @staticmethod
    def start_stopwatch(metrics: int) -> Callable[[], list[tuple[str, float, float]]]:
        return lambda: [("", float("nan"), 0.0)]


class _Inert:
    """Annotations do nothing, and asking for a recording is an error."""

    Range, Adapter = _InertRange, _InertAdapter

    def mark(self, name: str) -> None:
        pass

    def record(self, *arguments: object, **options: object) -> None:
        require()

    profile_model = record

    def call_unrecorded(self, function: Callable[..., object], *arguments: object) -> object:
        return function(*arguments)

    def list_metrics(self) -> list[tuple[str, str, str, bool]]:
        return [(name, "", "", False) for name in _COMPONENTS.split()]


def __getattr__(name: str) -> object:
    if name != "native":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _Inert() if load_error() else sys.modules[_NATIVE])

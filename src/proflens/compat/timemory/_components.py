"""timemory's names, labels and display units for the recorder's components."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from proflens.base.errors import ProflensError
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import warn_once
from proflens.compat.timemory._wrapped import SIZE_COMPONENTS
from proflens.recorder import components
from proflens.recorder.extension import native

WALL_CLOCK = "wall_clock"

_LABELS = {
    "wall_clock": "wall",
    "user_clock": "user",
    "system_clock": "sys",
    "cpu_clock": "cpu",
    "process_cpu_clock": "process_cpu",
    "thread_cpu_clock": "thread_cpu",
    "user_mode_time": "user_mode",
    "kernel_mode_time": "kernel_mode",
    "process_cpu_util": "proc_cpu_util",
    "num_minor_page_faults": "minor_page_flts",
    "num_major_page_faults": "major_page_flts",
    "voluntary_context_switch": "vol_cxt_swch",
    "priority_context_switch": "prio_cxt_swch",
    "num_io_in": "io_in",
    "num_io_out": "io_out",
}
_TIME_UNITS = {"sec": 10**9, "msec": 10**6, "usec": 10**3, "nsec": 1, "min": 60 * 10**9, "hr": 3600 * 10**9}
_SIZE_UNITS = {"MB": 10**6, "B": 1, "KB": 10**3, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SPELLINGS = {"s": "sec", "ms": "msec", "us": "usec", "ns": "nsec", "byte": "b", "bytes": "b"}


class Component(NamedTuple):
    name: str
    label: str
    description: str
    raw_unit: str

    @property
    def key(self) -> str:
        """In `get()` and the JSON files."""
        return "sys_clock" if self.name == "system_clock" else self.name

    @property
    def unit(self) -> tuple[str, int]:
        """The display unit, and how many raw units it holds."""
        if self.raw_unit == "ns":
            return _chosen_unit("timing_units", _TIME_UNITS)
        if self.raw_unit == "bytes":
            return _chosen_unit("memory_units", _SIZE_UNITS)
        return "%" if self.raw_unit == "%" else "", 1

    def setting(self, name: str) -> int:
        """`precision`, `width` or `scientific`. The form for this kind of quantity wins."""
        kind = {"ns": "timing_", "bytes": "memory_"}.get(self.raw_unit, "")
        defaults = {"precision": 1, "width": 6} if self.raw_unit == "%" else {"precision": 3, "width": 8}
        values = (getattr(settings, kind + name), getattr(settings, name))
        if name not in defaults:
            return any(values)
        return next((value for value in values if value >= 0), defaults[name])

    def format(self, value: float) -> str:
        """A value in display units."""
        return f"{value:.{self.setting('precision')}{'e' if self.setting('scientific') else 'f'}}"


@cache
def catalogue() -> dict[str, Component]:
    """`wall_clock` comes first."""
    return {
        name: Component(name, _LABELS.get(name, name), description, unit)
        for name, unit, description, _ in native.list_metrics()
    } | {name: Component(name, name, description, "bytes") for name, description in SIZE_COMPONENTS.items()}


def names_in(*given: object, results: bool = False) -> tuple[str, ...]:
    """Each may be a name, a comma list, a list, or a callable that returns one. Unknown names warn.

    `results` also takes the components that only `function_wrappers` fills.
    """
    found: list[str] = []
    for items in given:
        items = items() if callable(items) else items
        for item in items if isinstance(items, Iterable) and not isinstance(items, str) else [items or ""]:
            for name in str(item).replace(",", " ").replace(";", " ").split():
                if results and name in SIZE_COMPONENTS:
                    found.append(name)
                    continue
                try:
                    found += map(str, native.call_unrecorded(components.parse, name))
                except ProflensError as error:
                    warn_once(f"{name} is not measured: {error}")
    return tuple(dict.fromkeys(found))


def _chosen_unit(setting: str, units: dict[str, int]) -> tuple[str, int]:
    text = getattr(settings, setting).strip().lower()
    for name, size in units.items():
        if not text or name.lower() == _SPELLINGS.get(text, text):
            return name, size
    warn_once(f"{setting} must be one of {', '.join(units)}, so {text!r} has no effect")
    return next(iter(units.items()))

"""The names of what can be measured."""

from __future__ import annotations

from proflens.errors import ProflensError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_ALL = ("lines", "calls", "memory", "gpu_memory", "gpu_time", "modules")
_MEANINGS = {
    "time": ("lines", "calls"),
    "lines": ("lines",),
    "calls": ("calls",),
    "c_calls": ("calls", "c_calls"),
    "ranges": (),
    "memory": ("memory",),
    "gpu_memory": ("gpu_memory",),
    "gpu_time": ("gpu_time",),
    "modules": ("modules",),
    "all": _ALL,
}
NAMES = tuple(_MEANINGS)

DEFAULT = frozenset({"lines", "calls", "ranges", "memory"})
ONCE_USED = frozenset({"gpu_memory", "modules"})  # added to the default, silently, if the program has them


def parse(given: Iterable[object], origin: str = "") -> frozenset[str]:
    """Each item may be a comma list, in any letter case. `origin` names the variable that held them."""
    measures: set[str] = set()
    for item in given:
        for name in item.split(",") if isinstance(item, str) else [item]:
            meaning = _MEANINGS.get(name.strip().lower()) if isinstance(name, str) else None
            if meaning is not None:
                measures.update(meaning, ["ranges"])
            elif not isinstance(name, str) or name.strip():
                where = f" in {origin}" if origin else ""
                raise ProflensError(f"unknown measure {name!r}{where}; choose from {', '.join(NAMES)}")
    return frozenset(measures)

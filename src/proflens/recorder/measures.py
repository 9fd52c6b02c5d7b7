"""What can be measured, and the probes that each measure starts."""

from __future__ import annotations

from proflens.errors import ProflensError
from proflens.recorder.lists import names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# The modules of `probes/` that each measure needs, beside the native recorder.
PROBES = {
    "lines": [],
    "calls": ["collectives"],
    "c_calls": [],
    "ranges": ["ranks", "libraries"],  # part of every recording
    "memory": ["explainer"],
    "gpu_memory": ["cuda_memory", "explainer"],
    "gpu_time": ["pytorch"],
    "modules": ["pytorch"],
}
_MEANINGS = {
    "time": ["lines", "calls"],
    **{name: ["calls", name] if name == "c_calls" else [name] for name in PROBES},
    "all": [name for name in PROBES if name != "c_calls"],
}
NAMES = tuple(_MEANINGS)

DEFAULT = frozenset({"lines", "calls", "ranges", "memory"})
ONCE_USED = frozenset({"gpu_memory", "modules"})  # added to the default, silently, if the program has them


def parse(given: Iterable[object], origin: str = "") -> frozenset[str]:
    """`origin` names the variable that held them."""
    measures: set[str] = set()
    for name, written in names_in(given, NAMES):
        if name is None:
            where = f" in {origin}" if origin else ""
            raise ProflensError(f"unknown measure {written!r}{where}; choose from {', '.join(NAMES)}")
        measures.update(_MEANINGS[name], ["ranges"])
    return frozenset(measures)

"""What can be measured, and the probes that each measure starts."""

from __future__ import annotations

import sys

from proflens.base.errors import ProflensError
from proflens.base.options import names_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# The modules of `recorder/probes/` that each measure needs, beside the native recorder.
PROBES = {
    "samples": ["collectives", "memory_inspector"],
    "lines": [],
    "calls": ["collectives"],
    "c_calls": [],
    "ranges": ["ranks", "libraries"],  # part of every recording
    "memory": ["memory_inspector"],
    "gpu_memory": ["cuda_memory", "memory_inspector"],
    "gpu_time": ["pytorch"],
    "modules": ["pytorch", "collectives"],  # so that a wait for another rank is left out
    "operators": ["pytorch"],
}
EXACT = frozenset({"lines", "calls", "ranges", "memory"})
# Part of `samples` and `exact` too, silently, if the program has them.
ONCE_USED = frozenset({"gpu_memory", "modules"})

FREE_THREADED = "t" in getattr(sys, "abiflags", "")
# All that can be had there. Whatever else is asked for is sampled instead.
WITHOUT_GIL = frozenset({"samples", "ranges"})

_MEANINGS = {
    "exact": ["exact", *EXACT],
    "time": ["lines", "calls"],
    **{name: ["calls", name] if name == "c_calls" else [name] for name in PROBES},
    "operators": ["samples", "operators"],  # the sampler's stacks give their lines
    "all": [name for name in PROBES if name not in ("c_calls", "samples")],
}
NAMES = tuple(_MEANINGS)


def in_effect(asked: frozenset[str]) -> frozenset[str]:
    """The measures that a recording takes. `asked` is what `parse` gave."""
    if FREE_THREADED:
        return asked if asked <= WITHOUT_GIL else WITHOUT_GIL
    return (asked | ONCE_USED if asked & {"exact", "samples"} else asked) - {"exact"}


def parse(given: Iterable[object], origin: str = "") -> frozenset[str]:
    """`origin` names the variable that held them."""
    measures: set[str] = set()
    for name, written in names_in(given, NAMES):
        if name is None:
            where = f" in {origin}" if origin else ""
            raise ProflensError(f"unknown measure {written!r}{where}; choose from {', '.join(NAMES)}")
        measures.update(_MEANINGS[name], ["ranges"])
    return frozenset(measures)

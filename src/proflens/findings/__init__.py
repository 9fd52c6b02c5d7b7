"""The answers in a profile, ranked. A kind is a module below here whose `find(tables)` yields `Finding`s."""

import importlib

from proflens.model.findings import Finding
from proflens.model.tables import Tables

KINDS = (
    "killed",
    "time.straggler",
    "training.input_bound",
    "training.slow_module",
    "time.hot_line",
    "memory.growth",
    "memory.saving",
    "memory.peak",
)


def ranked(tables: Tables) -> list[Finding]:
    """Alarms first, and then by what can be gained; ties keep the order of KINDS."""
    modules = (importlib.import_module(f"{__name__}.{kind}") for kind in KINDS)
    found: list[Finding] = [finding for module in modules for finding in module.find(tables)]
    return sorted(found, key=lambda finding: (not finding.alarm, -finding.gain))

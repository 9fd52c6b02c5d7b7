"""The answers in a profile, ranked. Each comes from a module below here that defines a `RULE`."""

import importlib
from typing import Any

from proflens.analysis.caching import once_per_profile
from proflens.base import notices
from proflens.findings import engine
from proflens.findings.rule import Rule
from proflens.model.findings import Finding
from proflens.model.tables import Tables

RULES = (
    # Stuck. A job's hang comes before the kill that ended it.
    "stuck.deadlock",
    "stuck.forked",
    "stuck.loader",
    "stuck.ranks",
    "stuck.waiting",
    "killed",
    # Time
    "time.straggler",
    "time.hot_line",
    # Waiting
    "waiting.gil",
    "waiting.contended_lock",
    "waiting.blocked_event_loop",
    "waiting.serial_io",
    "waiting.oversubscribed",
    "waiting.throttled",
    # Computing
    "computing.garbage_collection",
    "computing.slowing_loop",
    "computing.list_search",
    "computing.array_loop",
    "computing.row_by_row",
    "computing.slow_call",
    "computing.pickling",
    # Training
    "training.input_bound",
    "training.evaluation",
    "training.checkpoint",
    "training.recompile",
    "training.compile_time",
    "training.slowing_steps",
    "training.slow_module",
    "training.batch_of_one",
    "training.tensor_loop",
    "training.float64_model",
    "training.repeated_all_reduce",
    "training.host_sync",
    "training.unused_graph",
    "training.activations",
    "gpu.idle",
    "gpu.bound",
    # Memory
    "memory.growth",
    "memory.cyclic_garbage",
    "memory.pinned_buffer",
    "memory.fragmentation",
    "memory.copy_on_write",
    "memory.saving",
    "memory.resident_peak",
    "memory.peak",
)
_FROM_VARIABLES = ("growth", "cyclic_garbage", "pinned_buffer", "fragmentation", "saving")


def rules() -> list[Rule[Any]]:
    return [importlib.import_module(f"{__name__}.{name}").RULE for name in RULES]


@once_per_profile
def ranked(tables: Tables) -> list[Finding]:
    return engine.diagnose(rules(), tables)


def checked(tables: Tables) -> list[str]:
    """The topics of the rules that this profile has the data for."""
    able = engine.applicable(rules(), tables)
    if notices.FREE_THREADED_MEMORY() in tables.notices:
        able = [rule for rule in able if rule.id not in _FROM_VARIABLES]
    return list(dict.fromkeys(rule.checks for rule in able if rule.checks))

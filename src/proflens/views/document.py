"""The JSON report. The docstring of each section's function is its entry in the reference."""

from collections.abc import Callable
from typing import Any

from proflens.model.tables import Tables
from proflens.views import findings, records
from proflens.views.memory import failures, resident
from proflens.views.time import stacks
from proflens.views.torch import activity, modules, operator_places, steps

SCHEMA = 2

SECTIONS: dict[str, Callable[[Tables], Any]] = {
    "schema": lambda tables: SCHEMA,
    "complete": lambda tables: tables.complete,
    "notices": lambda tables: list(tables.notices),
    "processes": records.processes,
    "functions": records.functions,
    "lines": records.lines,
    "calls": records.calls,
    "modules": modules.records,
    "outside_modules": modules.outside_records,
    "steps": steps.step_record,
    "compiles": steps.compile_records,
    "resident": resident.record,
    "memory": records.memory,
    "allocator_stats": records.allocator_stats,
    "out_of_memory": failures.records,
    "operators": activity.operator_records,
    "operator_places": operator_places.place_records,
    "operator_shapes": operator_places.shape_records,
    "gpus": activity.gpu_records,
    "communication": activity.collective_records,
    "stacks": stacks.records,
    "findings": findings.records,
}


def document(tables: Tables) -> dict[str, Any]:
    """Times are integer nanoseconds, sizes are bytes, and paths are absolute, or as an imported file has
    them. What was not measured is `null` or left out, never 0. Every top-level key is always there. Later
    versions may add keys and reword sentences.

    - `schema`: 2. It rises only if a key goes or changes its meaning.
    - `complete`: false after a kill, or for a cut input
    - `notices`: sentences on what was dropped, estimated or not seen

    These keys mean the same in every section. The figures are defined under docs/measures.md.

    - `pid`, `rank`, `role`: the row's process. A row that is merged over processes has only their role.
    - `device`: `cpu`, `cuda:0`, ...
    - `file`, `line`: a place in the source
    - `count`, `time_ns`, `self_ns`, `wait_ns`, `gpu_time_ns`: the count, and the total, self, await and GPU
      time
    - `overhead_ns`: the tracer's estimated part of the time, which is not taken off here
    - `samples`: how many the time rests on
    - `states`: `self_ns` split into `python`, `native`, `gc`, `gil`, `lock`, `io`, `sleep`, `gpu` and
      `descheduled`
    - `memory`: each device's `allocated`, `net`, `peak`, `rise` and `reserved_peak`
    - `at_ns`, `start_ns`, `end_ns`: a moment, counted from the start of its process
    - `operator`, `range`: in a trace, the innermost of each that was running
    """
    return {key: section(tables) for key, section in SECTIONS.items()}

"""The JSON report. Every key is always there."""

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
    return {key: section(tables) for key, section in SECTIONS.items()}

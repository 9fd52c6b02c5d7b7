"""Modules that take far longer than their work explains. Being the largest layer is no fault."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from statistics import median_low
from typing import NamedTuple

from proflens.analysis.time.causes import hottest_line_under
from proflens.analysis.time.hotspots import wall_time
from proflens.analysis.torch.modules import ModuleNode, all_nodes, host_time, module_trees
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.modules import Module
from proflens.model.rows import Line
from proflens.model.tables import Tables
from proflens.wording import labels, units

_PASSES = ("forward", "backward")
_FACTOR = 5  # times as slow as its twins
_NS_PER_ELEMENT = 250  # a hundred times what an element-wise operation takes
_LEAST_SHARE = 0.05  # of its model's time
_LEAST_CALLS = 3
_LEAST_NS, _LEAST_NS_PER_CALL = 50e6, 2e6  # a busy machine takes a few milliseconds from anything
_MOST = 3


class Twins(NamedTuple):
    number: int
    call_ns: float


class SlowModule(Evidence, kw_only=True):
    row: Module
    phase: str
    measure: Twins | int  # what it is slow beside: modules like it, or the elements that it touches
    function: str | None

    def details(self) -> dict[str, object]:
        return {"phase": self.phase}


def detect(tables: Tables) -> Iterator[SlowModule]:
    found = []
    least_ns = _LEAST_NS * _slowdown(tables)
    for root in module_trees(tables):
        # On a GPU the host's time falls to whichever module happens to wait for the device.
        nodes = [node for node in all_nodes([root]) if node.module.calls >= _LEAST_CALLS]
        if root.role == "main" and all(node.module.device in (None, "cpu") for node in nodes):
            least = max(_LEAST_SHARE * (host_time(root.module) or 0), least_ns)
            found += [slow for phase in _PASSES for slow in _slow(nodes, phase) if slow[0] >= least]
    for excess, module, phase, measure in sorted(found, key=lambda slow: -slow[0])[:_MOST]:
        line = _cause(tables, module, phase, excess)
        if not (line or isinstance(measure, Twins)):  # torch's small operations crawl when cores are short
            continue
        yield SlowModule(
            row=module,
            phase=phase,
            measure=measure,
            function=line.function if line else None,
            file=line.file if line else None,
            line=line.line if line else None,
            gain=excess / max(sum(row.time_ns for row in tables.steps) or wall_time(tables, "main"), excess),
            saves_ns=round(excess / sum(process.role == "main" for process in tables.processes)),
            time_ns=getattr(module, f"{phase}_self_ns"),
            module=module.path,
        )


def _slowdown(tables: Tables) -> float:
    """A wait for a core falls on any module, so a busy machine needs so much more evidence."""
    waited = sum(line.states.get("descheduled", 0) for line in tables.lines)
    ran = sum(sum(line.states.values()) for line in tables.lines) - waited
    return 1 + waited / ran if ran else 1


def _per_call(module: Module, phase: str) -> float:
    """Self time without its longest stretch, which may be warm-up or bad luck."""
    own, longest = (getattr(module, f"{phase}_{name}_ns") or 0 for name in ("self", "outlier"))
    return float(max(own - longest, 0) / (module.calls - 1))


def _slow(nodes: list[ModuleNode], phase: str) -> Iterator[tuple[float, Module, str, Twins | int]]:
    groups: dict[Hashable, list[ModuleNode]] = defaultdict(list)
    for node in nodes:
        m = node.module
        flops = m.flops and m.flops // m.calls
        differentiated = phase == "forward" or bool(m.backward_self_ns)
        groups[m.class_name, m.parameters, m.input_shapes, m.output_shapes, flops, differentiated].append(
            node
        )
    for group in groups.values():
        usual = median_low(_per_call(node.module, phase) for node in group)
        for node in group:
            module, each = node.module, _per_call(node.module, phase)
            if each < _LEAST_NS_PER_CALL:
                continue
            if each >= _FACTOR * usual:
                yield (each - usual) * (module.calls - 1), module, phase, Twins(len(group) - 1, usual)
            elif (elements := _elements(node, phase)) and each >= _NS_PER_ELEMENT * elements:
                yield each * (module.calls - 1), module, phase, elements


def _elements(node: ModuleNode, phase: str) -> int | None:
    """All that a call touches; None where weights or products could explain any time."""
    module = node.module
    if node.children or module.parameters or module.flops != 0 or not module.input_shapes:
        return None
    memory = (module.memory if phase == "forward" else module.backward_memory).get("cpu")
    shapes = (*module.input_shapes, *(module.output_shapes or ()))
    return sum(map(math.prod, shapes)) + (memory.allocated // 4 // module.calls if memory else 0)


def _cause(tables: Tables, module: Module, phase: str, excess: float) -> Line | None:
    top = "_engine_run_backward" if phase == "backward" else f"{module.class_name}.forward"
    hottest = hottest_line_under(tables, lambda name: name == top or name.endswith(f".{top}"))
    return hottest[0] if hottest and excess / 4 <= hottest[1] else None


def describe(slow: SlowModule) -> Words:
    module, measure = slow.row, slow.measure
    if isinstance(measure, Twins):
        twins = units.counted(measure.number, f"other {module.class_name}")
        why = f"against {units.duration(measure.call_ns)} for {twins} of the same size"
    else:
        why = f"to read and write only {units.count(measure)} elements"
    path = labels.module_name(module.model, module.path)
    name = f"{path} ({module.class_name})" if module.path else module.class_name
    message = f"{name} takes {units.duration(_per_call(module, slow.phase))} a call in {slow.phase}, {why}."
    if slow.function:
        message += f" The time goes to {labels.function_name(slow.function)}."
    return Words(
        message, "Look for Python loops, copies or waits in it; `--view modules` shows it in its model."
    )


RULE = Rule(id="slow_module", needs=("modules",), detect=detect, describe=describe, checks="slow layers")

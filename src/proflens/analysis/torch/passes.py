"""The tables of one pass through a model, from recordings of several."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import TypeVar

from msgspec import structs

from proflens.analysis.merge import TIMES
from proflens.model.modules import Module
from proflens.model.rows import Function, Line
from proflens.model.tables import Tables

Totals = TypeVar("Totals", Module, Line, Function)

_DETAILS = (
    "flops",
    "input_shapes",
    "output_shapes",
    "memory",
    "backward_memory",
    "saved_bytes",
    "parameters",
)


def per_pass(timed: Tables, detailed: Tables, repeat: int, notices: Iterable[str]) -> Tables:
    """`timed` holds `repeat` passes, and `detailed` one more, which gives all but the times."""
    by_path = {(module.model, module.path): module for module in detailed.modules}

    def completed(module: Module) -> Module:
        details = by_path.get((module.model, module.path), module)
        return structs.replace(_mean(module, repeat), **{name: getattr(details, name) for name in _DETAILS})

    runs = [
        structs.replace(
            run,
            backward_passes=-(-run.backward_passes // repeat),
            outside_backward_ns=run.outside_backward_ns and run.outside_backward_ns // repeat,
            outside_saved_bytes=details.outside_saved_bytes,
            averaged_passes=repeat,
        )
        for run, details in zip(timed.module_runs, detailed.module_runs, strict=False)
    ]
    return Tables(
        notices=tuple(dict.fromkeys(notices)),
        processes=tuple(
            structs.replace(p, wall_ns=(p.wall_ns or 0) // repeat, overhead_ns=(p.overhead_ns or 0) // repeat)
            for p in timed.processes
        ),
        sources=timed.sources,
        functions=tuple(_mean(function, repeat) for function in timed.functions),
        lines=tuple(_mean(line, repeat) for line in timed.lines),
        devices=detailed.devices,
        modules=tuple(map(completed, timed.modules)),
        module_runs=tuple(runs),
    )


def _mean(row: Totals, passes: int) -> Totals:
    """Counts are rounded up, so that what ran in only some passes does not read as never."""
    figures = {name: value for name, value in structs.asdict(row).items() if value is not None}
    means = {name: figures[name] // passes for name in TIMES[type(row)] if name in figures}
    means |= {
        name: -(-figures[name] // passes) for name in ("calls", "evaluation_calls", "hits") if name in figures
    }
    if states := figures.get("states"):  # rounded as a running sum, so that they still add up to self_ns
        ends = pairwise(ns // passes for ns in accumulate(states.values(), initial=0))
        means["states"] = {state: end - start for state, (start, end) in zip(states, ends, strict=True)}
    return structs.replace(row, **means)

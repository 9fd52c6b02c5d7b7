"""Compiling that takes longer than the steps that it speeds up."""

from collections.abc import Iterator

from proflens.analysis.torch.steps import loop_time, merged_compiles, merged_steps
from proflens.findings.rule import Evidence, Rule, Words
from proflens.findings.training.recompile import is_recompiled
from proflens.model.tables import Tables
from proflens.wording import units

_LEAST_SHARE, _LEAST_NS = 0.3, 1e9


class LongCompile(Evidence, kw_only=True):
    own_ns: float  # of one process
    steps_ns: float
    functions: int
    graph_breaks: int


def detect(tables: Tables) -> Iterator[LongCompile]:
    steps, processes, functions = merged_steps(tables), len(tables.steps), merged_compiles(tables)
    spent = (steps.outside or {}).get("compile", 0) if steps else 0
    if not steps or spent < max(_LEAST_SHARE * loop_time(steps), _LEAST_NS * processes):
        return
    if not is_recompiled(functions[0]):
        yield LongCompile(
            own_ns=spent / processes,
            steps_ns=steps.time_ns / processes,
            functions=len(functions),
            graph_breaks=len({found for function in functions for found in function.graph_breaks}),
            file=functions[0].file,
            line=functions[0].line,
            gain=spent / loop_time(steps),
            alarm=False,  # it is paid once, and a longer run may well earn it back
            time_ns=spent,
        )


def describe(long: LongCompile) -> Words:
    breaks = f" with {units.counted(long.graph_breaks, 'graph break')}" if long.graph_breaks else ""
    return Words(
        f"Compiling {units.counted(long.functions, 'function')}{breaks} takes {units.duration(long.own_ns)}, "
        f"{units.share(long.gain)} of the training loop, beside {units.duration(long.steps_ns)} of steps.",
        "For runs this short, keep `TORCHINDUCTOR_CACHE_DIR` between them, or compile only a repeated block.",
    )


RULE = Rule(id="compile_time", needs=("steps", "compiles"), detect=detect, describe=describe)

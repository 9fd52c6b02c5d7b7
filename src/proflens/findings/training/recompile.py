"""Functions that torch.compile compiles again and again."""

import re
from collections.abc import Iterator

from proflens.analysis.time.hotspots import wall_time
from proflens.analysis.torch.steps import merged_compiles
from proflens.findings.rule import Evidence, Rule, Words
from proflens.model.steps import Compile
from proflens.model.tables import Tables
from proflens.wording import labels, units

# A second shape makes Dynamo generalise, and evaluation needs a graph of its own.
_LEAST_COUNT = 4
_LEAST_SHARE = 0.02
_MOST = 2

_ADVICE = {  # by what Dynamo calls the guard
    r"size mismatch|rank mismatch|stride mismatch|\.size\(\)": (
        "Pad the inputs to a few shapes, or compile with `dynamic=True`."
    ),
    r"\blen\(": "Give it containers of one length, or one tensor in their place.",
    r"check_obj_id|check_type_id": "Pass it the same objects each time, and make them outside the loop.",
    r" == <number>": "Pass that number as a tensor, so that no graph depends on it.",
}


class Recompiles(Evidence, kw_only=True):
    function: Compile
    own_ns: float  # of one process

    def details(self) -> dict[str, object]:
        return {"compiles": self.function.count}


def is_recompiled(function: Compile) -> bool:
    return function.hit_limit or function.count >= _LEAST_COUNT


def detect(tables: Tables) -> Iterator[Recompiles]:
    processes = len({row.process for row in tables.compiles})
    for function in list(filter(is_recompiled, merged_compiles(tables)))[:_MOST]:
        own_ns = function.time_ns / processes
        share = min(own_ns / max(wall_time(tables, "main"), 1), 1)
        if share >= _LEAST_SHARE or function.hit_limit:
            yield Recompiles(
                function=function,
                own_ns=own_ns,
                file=function.file,
                line=function.line,
                gain=share,
                saves_ns=round(own_ns),
                time_ns=function.time_ns,
            )


def describe(found: Recompiles) -> Words:
    function = found.function
    message = (
        f"torch.compile compiled {labels.function_name(function.name)} "
        f"{units.counted(function.count, 'time')}, which took {units.duration(found.own_ns)}."
    )
    if function.hit_limit:
        message += " It has reached its limit, so new cases run uncompiled."
    reason = function.reasons[-1] if function.reasons else ""
    if reason:
        message += f" The last guard that failed: {labels.quoted(reason)}."
    fitting = (advice for pattern, advice in _ADVICE.items() if re.search(pattern, reason))
    advice = next(fitting, "Keep that the same from call to call; `TORCH_LOGS=recompiles` lists every guard.")
    return Words(message, advice, (reason,) if reason else ())


RULE = Rule(id="recompile", needs=("compiles",), detect=detect, describe=describe, checks="recompiling")

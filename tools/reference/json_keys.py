"""The keys of the JSON report, from the docstrings of its sections and the `#:` comments of their rows."""

import re
from collections.abc import Callable, Iterator

from proflens.model import activity, modules, rows, steps
from proflens.views import data_frames, diff, document
from reference.source import ROOT, docstring, field_descriptions, in_code

ROWS: dict[str, type] = {
    "processes": rows.Process,
    "functions": rows.Function,
    "lines": rows.Line,
    "calls": rows.Call,
    "modules": modules.Module,
    "steps": steps.Steps,
    "steps.slowest": steps.SlowStep,
    "compiles": steps.Compile,
    "memory": rows.Peak,
    "memory.blocks": rows.Block,
    "allocator_stats": rows.AllocatorStat,
    "out_of_memory": activity.OutOfMemory,
    "operators": activity.Operator,
    "operator_places": activity.OperatorPlace,
    "operator_shapes": activity.OperatorShapes,
    "gpus.idle_causes": activity.GpuIdle,
    "communication": activity.Collective,
}
_SURFACE = ROOT / "tests" / "compatibility" / "surface.txt"  # a test holds it to the keys of real reports


def page() -> Iterator[str]:
    opening = _about(document.document)
    common = " ".join(re.findall(r"^- (.*?):", opening, re.MULTILINE))
    yield "# JSON, CSV and data frames"
    yield "`proflens report FILE --format json` and `Profile.to_dict()` give the same report."
    yield from ("## Common keys", opening)
    for section, function in document.SECTIONS.items():
        if function.__name__ != "<lambda>":
            yield f"## {section}"
            yield _described(section, _about(function), common)
            for inner in (scope for scope in ROWS if scope.startswith(f"{section}.")):
                yield _described(inner, f"Each of `{inner.partition('.')[2]}` has:", common)
    yield from ("## diff", _about(diff.document))
    yield from ("## CSV and data frames", _about(data_frames.data_frame))


def _about(function: Callable[..., object]) -> str:
    return docstring(function.__module__, function.__name__)


def _described(scope: str, opening: str, common: str) -> str:
    """Keys that nothing describes are only named."""
    fields = field_descriptions(ROWS[scope]) if scope in ROWS else {}
    entries = [f"- `{name}`: {text}" for name, text in fields.items()]
    named = set(re.findall(r"`(\w+)`", "\n".join([opening, common, *entries])))
    keys = re.findall(rf"^json {re.escape(scope)} \| (.*)", _SURFACE.read_text(), re.MULTILINE)
    if rest := [key for key in " ".join(keys).split() if key not in named]:
        entries.append(f"- {in_code(rest)}")
    return ("\n" if "\n- " in opening else "\n\n").join(filter(None, [opening, "\n".join(entries)]))

"""What calls and processes are called in an export."""

from typing import NamedTuple

from proflens.model.rows import Call, Process
from proflens.model.samples import Stacks
from proflens.model.tables import Tables
from proflens.reporters.escaping import visible
from proflens.wording import labels


class Frame(NamedTuple):
    name: str
    kind: str
    file: str | None = None
    line: int | None = None


def text(name: str) -> str:
    return visible(name, "utf-8")


def frame_of(call: Call) -> Frame:
    if call.kind != "function":  # a range or a native call is the same, wherever it was entered
        return Frame(text(call.name), call.kind)
    return Frame(text(labels.function_name(call.name)), call.kind, call.file and text(call.file), call.line)


def sampled_frames(stacks: Stacks) -> list[Frame]:
    """One for each of its `functions`."""
    return [
        Frame(text(name), category)
        if category in ("thread", "range")
        else Frame(text(labels.function_name(name)), "function", text(file) or None, line or None)
        for category, name, file, line in stacks.functions
    ]


def title_of(tables: Tables, process: Process) -> str:
    alone = process.command or "main" if process.rank is None else f"rank {process.rank}"
    return text(labels.process_name(tables, process) or alone)

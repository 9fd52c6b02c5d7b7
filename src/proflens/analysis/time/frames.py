"""One stack, frame by frame."""

from typing import NamedTuple

from proflens.analysis.time.stacks import Frame
from proflens.model.samples import Category, Stacks


class StackFrame(NamedTuple):
    category: Category
    name: str
    file: str
    line: int


def walk(stacks: Stacks, stack: int) -> tuple[str, tuple[StackFrame, ...]]:
    """The thread's name, and the frames from the outermost on."""
    frames = []
    while stack >= 0:
        category, name, file, _ = stacks.functions[stacks.function[stack]]
        frames.append(StackFrame(category, name, file, int(stacks.line[stack])))
        stack = int(stacks.parent[stack])
    return frames[-1].name, tuple(frames[-2::-1])


def root_of(stacks: Stacks, stack: int) -> int:
    while stacks.parent[stack] >= 0:
        stack = int(stacks.parent[stack])
    return stack


def can_wait_for_ranks(frame: Frame | StackFrame) -> bool:
    return frame.file.endswith("/distributed_c10d.py") or frame.name == "_engine_run_backward"

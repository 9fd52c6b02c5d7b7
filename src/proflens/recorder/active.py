"""The recordings that are running in this process, and how to work unseen by them."""

from __future__ import annotations

import sys

from proflens.recorder.extension import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import TypeVar

    from proflens.recorder.code_objects import CodeSet
    from proflens.recorder.lifecycle import Recorder

    T = TypeVar("T")

running: list[Recorder] = []


def run_untracked(function: Callable[..., T], *arguments: object) -> T:
    """Runs the recorder's own work where no recording sees it, and torch.compile does not trace it."""
    if "torch._dynamo.decorators" in sys.modules and hasattr(sys.modules["torch._dynamo"], "disable"):
        untraced = native.call_unrecorded(sys.modules["torch._dynamo"].disable, native.call_unrecorded)
        return native.call_unrecorded(untraced, function, *arguments)  # type: ignore[no-any-return]
    return native.call_unrecorded(function, *arguments)


def choose(codes: list[CodeType], chosen: CodeSet) -> None:
    """Tells the recordings that follow `chosen` of newly decorated code."""
    for recorder in running:
        if recorder.chosen is chosen:
            recorder.session.choose(codes, True)

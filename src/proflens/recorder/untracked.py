"""Working unseen by the recordings that are running."""

from __future__ import annotations

import sys

from proflens.recorder.extension import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")


def run_untracked(function: Callable[..., T], *arguments: object) -> T:
    """Runs the recorder's own work where no recording sees it, and torch.compile does not trace it."""
    if "torch._dynamo.decorators" in sys.modules and hasattr(sys.modules["torch._dynamo"], "disable"):
        untraced = native.call_unrecorded(sys.modules["torch._dynamo"].disable, native.call_unrecorded)
        return native.call_unrecorded(untraced, function, *arguments)  # type: ignore[no-any-return]
    return native.call_unrecorded(function, *arguments)

"""`mark`."""

from __future__ import annotations

from proflens.base.errors import exact_text
from proflens.recorder import _native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_send_to_nvtx: Callable[[str], None] | None = None


def mark(name: str) -> None:
    """Notes an instant: a call without duration in the profile, and a mark in NVTX."""
    name = exact_text(name, "a mark's name")
    _native.mark(name)
    if _send_to_nvtx:
        _native.call_unrecorded(_send_to_nvtx, name)


def forward_to(send: Callable[[str], None] | None) -> None:
    global _send_to_nvtx
    _send_to_nvtx = send

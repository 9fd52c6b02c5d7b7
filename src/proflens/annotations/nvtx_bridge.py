"""Sends ranges and marks to an attached NVTX tool.

NVTX's push and pop form one stack per thread, which tools draw as nesting. Asyncio tasks interleave on a
thread, so their ranges go by start and end ids instead.

All go to the default domain, through the `nvtx` package, which needs neither torch nor a GPU.
"""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any

from proflens.base import notices
from proflens.recorder import _native


def connect() -> Callable[[str], None] | None:
    """Returns what sends a mark."""
    try:
        import nvtx
        from nvtx import end_range, mark, pop_range, push_range, start_range  # noqa: F401 (all that is used)
    except ImportError as error:
        warnings.warn(f"proflens: {notices.NVTX_MISSING(error=error)}", stacklevel=1)
        return None
    bridge = _Bridge(nvtx)
    _native.set_range_listener(bridge.on_range)
    return bridge.mark


class _Open:
    __slots__ = ("closed", "id", "identity", "name", "owner")

    def __init__(self, identity: int, name: str, owner: int) -> None:
        self.identity, self.name = identity, name
        self.owner = owner  # a task or a thread; one Range may be open in several
        self.id: object = None
        self.closed = False


class _Thread(threading.local):
    def __init__(self) -> None:
        self.pushed: list[_Open] = []


class _Bridge:
    def __init__(self, nvtx: Any) -> None:
        self._nvtx = nvtx
        self._thread = _Thread()
        # Oldest first. Each use of it is one operation, so threads need no lock.
        self._open: dict[_Open, None] = {}

    def mark(self, name: str) -> None:
        self._nvtx.mark(_printable(name))

    def on_range(self, identity: int, name: str, opens: bool) -> None:
        task = running_task()
        owner = threading.get_ident() if task is None else id(task)
        if opens:
            self._begin(_Open(identity, _printable(name), owner), in_task=task is not None)
        else:
            self._end(identity, owner)

    def _begin(self, entry: _Open, in_task: bool) -> None:
        self._pop_closed()
        self._open[entry] = None
        if in_task:
            entry.id = self._nvtx.start_range(entry.name)
        else:
            self._push(entry)

    def _end(self, identity: int, owner: int) -> None:
        entries = [entry for entry in list(self._open) if entry.identity == identity]
        if not entries:
            return
        entry = next((entry for entry in reversed(entries) if entry.owner == owner), entries[-1])
        self._open.pop(entry, None)
        entry.closed = True
        if entry.id is not None:
            self._nvtx.end_range(entry.id)
        self._pop_closed()

    def _push(self, entry: _Open) -> None:
        self._thread.pushed.append(entry)
        self._nvtx.push_range(entry.name)

    def _pop_closed(self) -> None:
        """Only the top can be popped, and only by its thread: ranges above a closed one are pushed again."""
        pushed, popped = self._thread.pushed, []
        while any(entry.closed for entry in pushed):
            popped.append(pushed.pop())
            self._nvtx.pop_range()
        for entry in reversed(popped):
            if not entry.closed:
                self._push(entry)


def running_task() -> object:
    asyncio = sys.modules.get("asyncio")
    if asyncio and hasattr(asyncio, "current_task") and asyncio._get_running_loop():
        return asyncio.current_task()
    return None


def _printable(name: str) -> str:
    """As a C string can hold it."""
    return name.replace("\0", "\\0").encode("utf-8", "backslashreplace").decode()

"""Regions that are opened and closed by hand."""

import itertools
import threading

from proflens.compat.timemory._components import WALL_CLOCK, names_in
from proflens.compat.timemory._lifecycle import disable as pause
from proflens.compat.timemory._lifecycle import enable as resume
from proflens.compat.timemory._recording import Region, recording
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._warn import warn_once

__all__ = ["begin", "end", "pause", "pop", "push", "resume"]

_ids = itertools.count(1)
_begun: dict[int, Region] = {}
_pushed: dict[tuple[int, str], list[int]] = {}  # by thread and key


def begin(key: str) -> int:
    """Returns what `end` takes."""
    names = names_in(settings.components or settings.global_components) or (WALL_CLOCK,)
    number = next(_ids)
    _begun[number] = recording.open(str(key), names)
    return number


def end(id: int) -> None:
    if id in _begun:
        recording.close(_begun.pop(id))
    else:
        warn_once(f"region.end({id!r}) found no such open region, and did nothing")


def push(key: str) -> None:
    _pushed.setdefault((threading.get_ident(), key), []).append(begin(key))


def pop(key: str) -> None:
    owner = (threading.get_ident(), key)
    if owner not in _pushed:
        return warn_once(f"region.pop({key!r}) found no such open region, and did nothing")
    end(_pushed[owner].pop())
    if not _pushed[owner]:
        del _pushed[owner]

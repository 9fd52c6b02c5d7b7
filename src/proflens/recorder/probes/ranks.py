"""The rank that a process takes in torch.distributed, which no variable tells when the program spawns it."""

from __future__ import annotations

from proflens.base import notices
from proflens.jobs import manifest
from proflens.recorder import _native, imports
from proflens.recorder.probes import BaseProbe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from proflens.recorder.context import Context

_MODULE = "torch.distributed.distributed_c10d"
_listening: list[Probe] = []


class Probe(BaseProbe):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        _listening.append(self)
        imports.when_imported(_MODULE, self._attach)

    def _attach(self, c10d: Any) -> None:
        update = getattr(c10d, "_update_default_pg", None)
        if update is None:
            self.context.notice(notices.PROCESS_GROUP_UNSEEN())
        elif not isinstance(update, _Updater):
            c10d._update_default_pg = _Updater(update)
        if not self.context.forked:  # else the group is the parent's
            self.note(getattr(getattr(c10d, "_world", None), "default_pg", None))

    def note(self, group: Any) -> None:
        if hasattr(group, "rank"):
            self.context.set_metadata(group=(group.rank(), group.size()))
            manifest.note_process_group(group.rank(), group.size())

    def abandon(self) -> None:
        _listening.remove(self)
        imports.stop_waiting(_MODULE, self._attach)


class _Updater:
    """Stands in for the function through which the default group is set."""

    def __init__(self, update: Any) -> None:
        self.__wrapped__ = update

    def __call__(self, group: Any) -> None:
        self.__wrapped__(group)
        for probe in _listening:
            _native.call_unrecorded(probe.note, group)

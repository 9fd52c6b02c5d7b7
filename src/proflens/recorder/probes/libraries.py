"""Patches the libraries that `wrap` names."""

from __future__ import annotations

from proflens.base import notices
from proflens.recorder import _native, wrappers
from proflens.recorder.probes import BaseProbe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder.context import Context


class Probe(BaseProbe):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        for name in context.request.wrap:
            _native.hook_wrappers(wrappers.NAMES.index(name))
        context.set_metadata(wrap=context.request.wrap)

    def stop(self) -> None:
        if "mpi" in self.context.request.wrap and _native.mpi_is_unknown():
            self.context.notice(notices.MPI_ABI_UNKNOWN())

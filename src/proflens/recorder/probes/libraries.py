"""Patches the libraries that `wrap` names."""

from __future__ import annotations

from proflens.recorder import _native, wrappers
from proflens.recorder.probes import BaseProbe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder.recorder import Recorder


class Probe(BaseProbe):
    def __init__(self, recorder: Recorder) -> None:
        super().__init__(recorder)
        for name in recorder.request.wrap:
            _native.hook_wrappers(wrappers.NAMES.index(name))
        recorder.tell("wrap", recorder.request.wrap)

    def stop(self) -> None:
        if "mpi" in self.recorder.request.wrap and _native.mpi_is_unknown():
            self.recorder.notice(
                "MPI calls have no bytes: this library's ABI is not MPICH's, Open MPI's or the standard one."
            )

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

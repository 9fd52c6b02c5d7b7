"""Sources of data that need Python. Each is a module whose `Probe` class is made with the recorder."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder.recorder import Recorder

# By the measure that needs them; `ranges` is part of every recording.
_MODULES = {
    "ranges": ["ranks", "libraries"],
    "calls": ["collectives"],
    "memory": ["explainer"],
    "gpu_memory": ["cuda_memory", "explainer"],
    "modules": ["pytorch"],
    "gpu_time": ["pytorch"],
}


class BaseProbe:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def stop(self) -> None:
        """Removes its hooks and hands its rows to the recorder. Must not raise."""

    def abandon(self) -> None:
        """Removes its hooks in a forked child, where the parent's recording is gone."""


def start_all(recorder: Recorder) -> list[BaseProbe]:
    wanted = (
        name for measure, names in _MODULES.items() if measure in recorder.request.measures for name in names
    )
    modules = [__import__(f"{__name__}.{name}", fromlist=["Probe"]) for name in dict.fromkeys(wanted)]
    return [module.Probe(recorder) for module in modules]

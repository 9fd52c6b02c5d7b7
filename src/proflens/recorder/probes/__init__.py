"""Sources of data that need Python. Each is a module with a `Probe` class, named in `measures.PROBES`."""

from __future__ import annotations

from proflens.base.measures import PROBES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder.context import Context


class BaseProbe:
    """Made in every process as its recording starts. It reports by `add_rows` and `notice`."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def stop(self) -> None:
        """Removes its hooks and hands its rows to the recorder. Must not raise."""
        self.abandon()

    def abandon(self) -> None:
        """Only removes its hooks, as in a forked child, where the parent's recording is gone."""


def start_all(context: Context) -> list[BaseProbe]:
    asked = context.request.measures
    names = dict.fromkeys(name for measure, names in PROBES.items() if measure in asked for name in names)
    return [__import__(f"{__name__}.{name}", fromlist=["Probe"]).Probe(context) for name in names]


def device_name(gpu: int) -> str:
    """The tracker numbers the CPU as -1."""
    return "cpu" if gpu < 0 else f"cuda:{gpu}"

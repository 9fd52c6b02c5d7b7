"""Sources of data that need Python. Each is a module with a `Probe` class, named in `measures.PROBES`.

A probe imports only modules that are built into the interpreter, and waits for the program's libraries with
`imports.when_imported`. A new kind of row needs its class in `model/` and a field in `Tables`. A payload for
`set_metadata` needs a field in `base/metadata.py`, and a notice an entry in `base/notices.py`.
"""

from __future__ import annotations

import sys

from proflens.base.measures import FREE_THREADED, PROBES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder.context import Context


class BaseProbe:
    """Made in every process as its recording starts. It reports by `add_rows` and `notice`."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def before_stop(self) -> None:
        """Tells the native session what it must hear while it still measures. Must not raise."""

    def stop(self) -> None:
        """Removes its hooks, by `abandon`, and hands its rows to the recorder. Must not raise."""
        self.abandon()

    def abandon(self) -> None:
        """Only removes its hooks, as in a forked child, where the parent's recording is gone."""


def load(asked: frozenset[str]) -> list[type[BaseProbe]]:
    """Imports the probes of these measures. Done before the clock starts, it is no part of a short block."""
    if FREE_THREADED:  # the sampler's probes rely on other threads standing still
        asked -= {"samples"}
    names = dict.fromkeys(name for measure, names in PROBES.items() if measure in asked for name in names)
    if "pytorch" in names and "torch" in sys.modules:  # that probe imports these as it attaches
        __import__(f"{__name__}.pytorch", fromlist=["compiles", "modules", "operators", "training"])
    return [__import__(f"{__name__}.{name}", fromlist=["Probe"]).Probe for name in names]


def device_name(gpu: int) -> str:
    """The tracker numbers the CPU as -1."""
    return "cpu" if gpu < 0 else f"cuda:{gpu}"

"""Starting, pausing and finishing. Importing the adapter initializes it, and the exit finalizes it."""

import atexit
import os
import sys
import threading
from collections.abc import Sequence

from proflens.compat.timemory import signals
from proflens.compat.timemory._recording import recording
from proflens.compat.timemory._settings import settings
from proflens.compat.timemory._tracing import tracing
from proflens.recorder.extension import native


def timemory_init(argv: Sequence[str] | str = (), prefix: str = "timemory-", suffix: str = "-output") -> None:
    """Names the output folder after the script, then reads the environment."""
    if not argv:
        return
    script = os.path.basename(argv if isinstance(argv, str) else argv[0]).removesuffix(".py")
    name = f"{prefix}{script}{suffix}" if script not in ("", "-", "-c") else "timemory-output"
    settings.output_path = name.replace("_", "-")
    settings.parse()
    if settings.enable_signal_handler and threading.current_thread() is threading.main_thread():
        signals.enable_signal_detection()


def finalize() -> None:
    """Closes what is open, and writes all output. With nothing new to write, it does nothing."""
    recording.finish()
    tracing.finish()
    if recording.has_news:
        recording.has_news = False
        native.call_unrecorded(_write_output)


def _write_output() -> None:
    from proflens.compat.timemory import _graphs, _output, _ranks

    for graphs in _ranks.for_output(_graphs.current()):
        _output.write_all(graphs)


def toggle(on: bool = True) -> None:
    settings.enabled = on
    recording.apply()


def enable() -> None:
    toggle(True)


def disable() -> None:
    toggle(False)


def is_enabled() -> bool:
    return bool(settings.enabled)


def set_rusage_children() -> None:
    """The components that come from getrusage describe waited-for child processes from now on."""
    native.Adapter.count_children(True)


def set_rusage_self() -> None:
    native.Adapter.count_children(False)


def _finalize_at_exit() -> None:
    if settings.library_dtor:
        finalize()


signals.detection.finalize = finalize
timemory_init(getattr(sys, "argv", None) or [""])
atexit.register(_finalize_at_exit)

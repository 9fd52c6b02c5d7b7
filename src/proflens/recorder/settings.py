"""A request in the terms of the native recorder, which reads these attributes by name."""

from __future__ import annotations

import os
import sys

from proflens.base.measures import FREE_THREADED
from proflens.recorder import components, wrappers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from proflens.recorder.request import Request

OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


class Costs:
    """What the recorder adds to each kind of event, in clock ticks."""

    line = call = lined_call = skipped_call = range = allocation = 0


class Settings:
    def __init__(self, request: Request) -> None:
        measures = request.measures
        samples = "samples" in measures
        self.cpu_memory = samples or "memory" in measures
        self.gpu_memory = "gpu_memory" in measures
        traced_memory = "memory" in measures or (self.gpu_memory and not samples)
        self.line_times = bool({"lines", "gpu_time"} & measures)
        self.lines = traced_memory or self.line_times
        self.calls = traced_memory or "calls" in measures
        # Whatever is traced gets its states from the sampler. What is not gets all its figures there.
        self.sampled = samples or self.lines or self.calls
        self.sampled_calls = samples and not self.calls
        self.sampled_memory = samples and not traced_memory
        self.c_calls = "c_calls" in measures
        self.only_chosen = request.only_decorated

        self.flat = request.flat and not self.sampled_calls
        self.timeline = request.timeline
        self.metrics = components.as_set(request.metrics)
        follows_torch = bool({"samples", "calls", "modules"} & measures) and not FREE_THREADED
        self.wrapped = wrappers.as_set(request.wrap, torch=follows_torch)
        self.max_depth = min(request.max_depth or sys.maxsize, sys.maxsize)
        self.max_nodes = request.max_nodes
        self.max_events = request.max_events
        self.costs = Costs()

        self.own_folder = OWN_FOLDER
        self.starting_folder = current_folder()
        self.root_folder = ""
        self.library_folders = _library_folders()
        self.include_modules = request.include.names
        self.include_paths = request.include.paths
        self.exclude_modules = request.exclude.names
        self.exclude_paths = request.exclude.paths


def current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it has been deleted
        return os.sep


def _library_folders() -> list[str]:
    """Beside any `site-packages`: the standard library, installed commands, and torch.compile's output."""
    folders = [os.path.dirname(os.__file__), os.path.join(sys.prefix, "bin")]
    user = os.environ.get("LOGNAME") or os.environ.get("USER") or "root"
    generated = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"torchinductor_{user}")
    folders.append(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or generated)
    return folders + [os.path.realpath(folder) for folder in folders]
